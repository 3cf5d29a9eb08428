"""What the fork server imports once for all the processes of these tests."""

import nvflare.fuel.f3.drivers.aio_http_driver  # noqa: F401

import afed_lightning.sites.member  # noqa: F401
