"""Returns and advantages. See docs/kernels.md."""

from fastrl._core.edge import discounted_returns, gae, lambda_returns, n_step_returns

__all__ = ["discounted_returns", "gae", "lambda_returns", "n_step_returns"]
