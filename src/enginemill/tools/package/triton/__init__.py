"""An engine as one version of a model in a Triton model repository."""
