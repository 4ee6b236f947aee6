"""From statistics to a plan: each tensor's gains and range, and each layer's integer weights and bias."""
