"""What the fork server imports once for all the processes of these tests."""

import nvflare.fuel.f3.drivers.aio_http_driver  # noqa: F401
import torch._dynamo  # noqa: F401
import transformers.models.vit.modeling_vit  # noqa: F401

import afed_lightning.cli.fit
import afed_lightning.cli.results
import afed_lightning.data.images.pretrained
import afed_lightning.jobs.coordinator
import afed_lightning.jobs.fit
import afed_lightning.jobs.join
import afed_lightning.jobs.tasks.fit
import afed_lightning.learners.neural.predictor
import afed_lightning.learners.neural.server
import afed_lightning.learners.neural.site
import afed_lightning.runs.model
from afed_lightning.runs.resolve import resolve

# The first config costs most of a second in parsers, which are kept.
resolve({"method.name": "budget"}, afed_lightning.config.layers.to_dict(resolve({"method.name": "budget"})))
