"""What the planner's tests share: the bounds on an estimate, and a model that is mostly state."""

# The share of a budget that a plan may use, as in workflows/setup/hardware.cpp.
USABLE_SHARE = 0.92
# An estimate that is too high costs only speed, so this bound is the wider one.
MOST_OVERESTIMATE = 1.2
# A projector so wide that its state and activations outweigh the program.
WIDE = ["model.init=[]", "model.projector.hidden=40000", "data.batch_size=16", "train.max_steps=2"]
WIDE += ["optim.lr=1e-4"]
# In the projector of `toy`: its inputs, a bias and its outputs.
PARAMETERS_PER_HIDDEN_UNIT = 240 + 1 + 72


def assert_estimate_holds(planned: int, measured: int, at_most: float = MOST_OVERESTIMATE) -> None:
    """An estimate any lower would let a run exceed the budget that it was planned for."""
    assert USABLE_SHARE <= planned / measured <= at_most, f"{planned=}, {measured=}"
