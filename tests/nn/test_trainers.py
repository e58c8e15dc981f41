"""Training under Lightning and Flax, as their own manuals write it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import argrad as ag

pytestmark = pytest.mark.slow
TOP = ag.problems.TopK(6, 2)
X = np.random.default_rng(0).normal(size=(64, 6)).astype(np.float32)
VALUES = X[:, ::-1].copy()


def regret(decisions):
    return float((np.sort(VALUES)[:, -2:].sum(1) - (VALUES * np.asarray(decisions)).sum(1)).mean())


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_trains_validates_and_resumes(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer = ag.nn.Module(ag.layers.AIMLE(ag.problems.SolutionPool(TOP, 0.5)))
            self.net, self.regrets = torch.nn.Sequential(torch.nn.Linear(6, 6), self.layer), []

        def on_train_epoch_start(self):
            self.layer.sigma = 0.8**self.current_epoch

        def training_step(self, batch):
            torch.manual_seed(self.global_step)
            return -(self.net(batch[0]) * batch[1]).sum(1).mean()

        def validation_step(self, batch):
            w = self.net(batch[0])
            assert (w == w.round()).all()
            self.regrets.append(regret(w))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.1)

    def fit(epochs, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        # Else Lightning may import MPI to look for a cluster.
        alone = pytest.importorskip("lightning.pytorch.plugins.environments").LightningEnvironment()
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=epochs, enable_checkpointing=False, plugins=alone, **quiet
        )
        data = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(VALUES))
        loaders = [torch.utils.data.DataLoader(data, size) for size in (16, 64)]
        trainer.fit(model := Model(), *loaders, **options)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return model

    whole, _ = fit(6), fit(3)
    resumed = fit(6, ckpt_path=tmp_path / "3.ckpt", weights_only=True)
    assert whole.regrets[-1] < whole.regrets[0] / 5
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_flax_trains_with_a_schedule_in_one_trace():
    nnx, optax = pytest.importorskip("flax.nnx"), pytest.importorskip("optax")
    schedule, traces = optax.exponential_decay(1.0, 20, 0.5), []

    class Model(nnx.Module):
        def __init__(self, rngs):
            self.linear, self.problem, self.rngs = nnx.Linear(6, 6, rngs=rngs), TOP, rngs

        def __call__(self, x, sigma):
            return ag.layers.Perturbed(self.problem, sigma)(self.linear(x), rng=self.rngs.noise())

    @nnx.jit
    def step(model, optimizer):
        traces.append(sigma := schedule(optimizer.step[...]))
        optimizer.update(model, nnx.grad(lambda m: -(m(X, sigma) * VALUES).sum(1).mean())(model))

    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        model = Model(nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
        before = regret(TOP.decide(model.linear(jnp.asarray(X))))
        for _ in range(30):
            step(model, optimizer)
        assert regret(TOP.decide(model.linear(jnp.asarray(X)))) < before / 5
    assert len(traces) == 1
