"""Fields on the sphere: transforms, masks, frames and E/B separation."""
