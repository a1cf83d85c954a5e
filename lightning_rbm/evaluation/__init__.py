# TRANSITIONAL: the whole package. Use lightning_rbm.reporting.
