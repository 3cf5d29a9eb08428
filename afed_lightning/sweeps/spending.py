"""What a sweep's private runs spend together. Each has its own ε, but they all see the same rows."""

from collections.abc import Sequence

from afed_lightning.config.layers import Layer
from afed_lightning.config.privacy import PrivacyConfig
from afed_lightning.privacy.accountant import PrivacyBudget, together
from afed_lightning.reports.wording import counted


def privacy_spent(runs: Sequence[Layer]) -> list[str]:
    """One note for the runs that have these keys; none if no run is private."""
    settings = [PrivacyConfig(epsilon=keys.get("privacy.epsilon"), delta=keys.get("privacy.delta")) for keys in runs]
    private = [terms for terms in map(PrivacyBudget.of, settings) if terms]
    if not private:
        return []
    total = together(private)
    spent = f"ε = {total.epsilon:.3g} and δ = {total.delta:.3g}"
    if others := len(runs) - len(private):
        caveat = f"With {counted(others, 'run')} that had no privacy.epsilon, the sweep as a whole has no guarantee."
    else:
        caveat = "A model chosen from it has that guarantee, and not its own run's."
    return [f"With its {counted(len(private), 'private run')}, this sweep spends {spent} in all. {caveat}"]
