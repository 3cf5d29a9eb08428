"""What the fork server imports once for all the processes of these tests. None of it imports torch."""

import afed_lightning.cli.fit
import afed_lightning.cli.results
import afed_lightning.jobs.coordinator
import afed_lightning.jobs.fit
import afed_lightning.jobs.join
import afed_lightning.jobs.tasks.fit
import afed_lightning.learners.additive.learner
from afed_lightning.runs.resolve import resolve

# The first config costs most of a second in parsers, which are kept.
resolve(afed_lightning.config.layers.to_dict(resolve({"method.name": "scorecard"})))
