"""A registered encoder as the backbone of another Lightning model: frozen, then fine-tuned."""

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import lightning_rbm


class IsEven(L.LightningModule):
    def __init__(self, encoder: lightning_rbm.Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = torch.nn.Linear(encoder.n_codes, 2)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(inputs))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam([p for p in self.parameters() if p.requires_grad], lr=0.01)


images, digits = load_digits(return_X_y=True, as_frame=True)
model = IsEven(lightning_rbm.load("models:/digits/latest"))
inputs, even = model.encoder.cells(images), torch.tensor((digits % 2 == 0).to_numpy()).long()
loader = DataLoader(TensorDataset(inputs[::2], even[::2]), batch_size=64, shuffle=True)

for stage in ("frozen", "fine-tuned"):
    model.encoder.requires_grad_(stage == "fine-tuned")
    L.Trainer(max_epochs=5, barebones=True).fit(model, loader)
    print(f"{stage}: accuracy {(model(inputs[1::2]).argmax(1) == even[1::2]).float().mean():.3f}")
