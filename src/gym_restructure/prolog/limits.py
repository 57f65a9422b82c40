"""The bounds on one proof. Past any of them there is an error, never a wrong answer."""

MAX_SECONDS = 5
"""Of CPU time."""
MAX_ANSWERS = 1_000_000
MAX_INTEGER_BITS = 4096
MAX_INFERENCES = 3_000_000
"""In SWI-Prolog, as is the next."""
MAX_BYTES = 128 * 2**20


class ProofError(ValueError):
    """A proof went past a limit, or met a goal that cannot be evaluated."""


def too_many_answers(culprit: str) -> ProofError:
    return ProofError(f"A proof of {culprit} has over {MAX_ANSWERS:,} answers.")
