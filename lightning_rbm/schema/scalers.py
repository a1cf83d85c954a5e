from lightning_rbm.schema.scaler import Scalers

__all__ = ["Scalers"]
