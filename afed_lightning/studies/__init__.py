"""Many runs at once, and what they show.

    design → plan → pool of workers → results → comparison → charts → report, figures

Only a worker imports torch.
"""
