"""Makes shifted sample sets from ops, backgrounds and recipes. It knows nothing of models.

Start with `recipe.py`. `steps.py` says where to add an op.
"""
