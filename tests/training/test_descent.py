import torch
from lightning.pytorch.plugins import MixedPrecision

from lightning_rbm import MCAE, RBMDataModule
from lightning_rbm.models.descent import LeanAdam


def test_lean_adam_is_torchs_adam():
    def trained(kind):
        generator = torch.Generator().manual_seed(0)
        weight, bias, late = (torch.ones(5, requires_grad=True) for _ in range(3))
        groups = [{"params": [weight, late], "weight_decay": 0.1}, {"params": [bias]}]
        optimizer = kind(groups, 0.1, (0.8, 0.99), fused=True)
        for step in range(6):
            for parameter in [weight, bias, late][: 1 + step]:
                parameter.grad = torch.randn(5, generator=generator)
            optimizer.step()
        return [weight, bias, late], optimizer.state_dict()["state"]

    torch.testing.assert_close(trained(LeanAdam), trained(torch.optim.Adam), atol=0, rtol=0)


def test_a_gradient_scaler_leaves_the_weights_as_they_were(trainer, shop):
    def trained(scale):
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        model = MCAE(3, epochs=1, seed=0)
        run = trainer(plugins=MixedPrecision("16-mixed", "cpu", scaler))
        run.fit(model, RBMDataModule(shop, "label"))
        assert model.scores["nmi"] > 0.8
        return list(model.parameters())

    torch.testing.assert_close(trained(1024), trained(1), atol=0, rtol=0)
