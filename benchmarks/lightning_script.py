"""An ordinary Lightning script, for `script_wall`: a network on California Housing."""

import lightning
import torch
from torch.utils.data import DataLoader
from torch_script import build_network, compute_loss, parse_arguments, training, validation

EPOCHS = 15


class Regressor(lightning.LightningModule):
    def __init__(self, config, report):
        super().__init__()
        self.config = config
        self.report = report
        self.network = build_network(config)

    def training_step(self, batch, index):
        return compute_loss(self.network, batch)

    def validation_step(self, batch, index):
        loss = float(compute_loss(self.network, batch))
        print(f"epoch {self.current_epoch} val_loss={loss:.5f}")
        self.report(loss)

    def configure_optimizers(self):
        return torch.optim.AdamW(
            self.parameters(), self.config["rate"], weight_decay=self.config["decay"]
        )


def train(config, report=lambda loss: None):
    trainer = lightning.Trainer(
        max_epochs=EPOCHS, accelerator="cpu", barebones=True, num_sanity_val_steps=0
    )
    batches = DataLoader(training.split(256), batch_size=None, shuffle=True)
    trainer.fit(Regressor(config, report), batches, DataLoader([validation], batch_size=None))


if __name__ == "__main__":
    train(parse_arguments())
