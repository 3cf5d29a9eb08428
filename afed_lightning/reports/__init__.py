"""Pages, figures and tables about finished runs, and the W&B workspace."""
