"""Population-based training (Jaderberg et al., 2017), which `search: pbt` selects."""
