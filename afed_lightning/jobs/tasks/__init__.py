"""Each kind of job, as a real site does it. A module is imported only when its job is offered."""
