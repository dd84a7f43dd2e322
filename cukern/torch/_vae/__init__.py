"""accelerate_vae. All but `api` need diffusers, and are imported only once a VAE is given."""
