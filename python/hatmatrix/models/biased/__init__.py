"""What ridge, principal components, latent roots and partial least squares share."""
