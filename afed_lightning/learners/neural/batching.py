"""Dividing a process's sites into cohorts, each of which takes its steps as one stack."""

from collections.abc import Iterator

from afed_lightning.learners.neural.client import Client

#: Weights and activations of one cohort. Past this, the memory traffic costs more than another stack's overhead.
_COHORT_VALUES = {"cpu": 2**24, "cuda": 2**27}
_FEWEST = 8
#: Rows of padding that cost less than the overhead of one more stack.
_CHEAP_PADDING = 1024


def client_batches(client: Client, sizes: dict[str, int]) -> Iterator[list[str]]:
    """Largest sites first. Small sites are not padded up to a much larger one."""
    parameters = sum(weight.numel() for weight in client.trainable.values())
    per_row = 3 * sum(weight.numel() for name, weight in client.trainable.items() if name.endswith("bias"))
    most = _COHORT_VALUES[client.device.type]
    cohort: list[str] = []
    for done, site in enumerate(sorted(sizes, key=lambda site: -sizes[site])):
        if cohort:
            widest, own = (client.phases[0].extent(sizes[member])[1] for member in (cohort[0], site))
            values = len(cohort) * (parameters + widest * per_row)
            full = len(cohort) >= _FEWEST and values > most
            wasteful = 2 * own < widest and (widest - own) * (len(sizes) - done) > _CHEAP_PADDING
            if full or wasteful:
                yield cohort
                cohort = []
        cohort.append(site)
    if cohort:
        yield cohort
