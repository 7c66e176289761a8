"""The methods and the loop of offline pre-training (Gallardo et al. 2021)."""
