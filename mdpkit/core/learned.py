"""Reading other libraries' policies. Neither torch nor Stable-Baselines3 is imported for it."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdpkit.core.arrays import Array, Floats
from mdpkit.core.errors import ModelError


@dataclass(frozen=True)
class QTable:
    """Values [states, actions], of which the best feasible is taken: the greatest by default."""

    values: Any
    maximize: bool = True


@dataclass(frozen=True)
class Agent:
    """A torch module or a Stable-Baselines3 model, with the `VecNormalize` it was trained under.

    A model that still has its environment needs no wrapping; one loaded from a file does.
    """

    model: Any
    normalize: Any = None

    def __post_init__(self) -> None:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(self.module, torch.nn.Module):
            raise ModelError(
                f"policy: a {type(self.model).__name__} is not a torch module or an agent."
            )
        recurrent = (torch.nn.RNNBase, torch.nn.RNNCellBase)
        if any(isinstance(layer, recurrent) for layer in self.module.modules()):
            raise ModelError(
                "policy: it is recurrent, so its action depends on the past and not on the "
                "state alone. Verify a feed-forward policy."
            )

    @classmethod
    def of(cls, policy: Any) -> "Agent | None":
        if isinstance(policy, cls):
            return policy
        torch = sys.modules.get("torch")
        module = torch and isinstance(policy, torch.nn.Module)
        return cls(policy) if module or hasattr(policy, "get_vec_normalize_env") else None

    @property
    def baselines(self) -> bool:
        return hasattr(self.model, "get_vec_normalize_env")

    @property
    def module(self) -> Any:
        return self.model.policy if self.baselines else self.model

    @property
    def masked(self) -> bool:
        """Whether it picks among feasible actions only. If not, the environment corrects it."""
        return not self.baselines or "Maskable" in type(self.model).__name__

    def logits(self, observations: Array, width: int) -> Floats:
        """[batch, width]: the log-weights of all actions, with the factors side by side."""
        torch, module = sys.modules["torch"], self.module
        normalize = self.normalize or (self.baselines and self.model.get_vec_normalize_env())
        if normalize:
            observations = normalize.normalize_obs(observations)
        modes = [(layer, layer.training) for layer in module.modules()]
        try:
            module.eval()
            with torch.no_grad():
                output = self._forward(torch, observations).double().cpu().numpy()
        except (RuntimeError, ValueError, AttributeError, IndexError) as error:
            raise ModelError(
                f"policy: it fails on observations of shape {observations.shape}: {error}"
            ) from None
        finally:
            for layer, training in modes:
                layer.training = training
        if output.shape != (len(observations), width):
            raise ModelError(
                f"policy: its output has shape {output.shape}, not {(len(observations), width)}. "
                "Give one logit for each action, or on a network for each option of each decision."
            )
        if isinstance(list(module.modules())[-1], torch.nn.Softmax):
            return np.log(np.maximum(output, 1e-300))
        return np.asarray(output)

    def _forward(self, torch: Any, observations: Array) -> Any:
        module = self.module
        if not self.baselines:
            like = next(module.parameters(), torch.zeros(1))
            tensor = torch.as_tensor(observations, device=like.device)
            return module(tensor.to(like) if tensor.is_floating_point() else tensor)
        tensor = module.obs_to_tensor(observations)[0]
        if hasattr(module, "q_net"):  # DQN takes its greatest value
            values = module.q_net(tensor)
            return torch.nn.functional.one_hot(values.argmax(dim=1), values.shape[1]).log()
        law = module.get_distribution(tensor)
        parts = getattr(law, "distributions", None) or law.distribution
        return torch.cat(
            [part.logits for part in (parts if isinstance(parts, list) else [parts])], 1
        )
