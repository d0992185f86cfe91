//! Noise on a data vector.

/// Additive Gaussian noise, given by a whitening matrix W with W Cov Wᵀ = 1.
pub trait Noise: Sync {
    /// Applies W.
    fn whiten(&self, vector: &mut [f64]);
    /// Applies Wᵀ.
    fn whiten_transposed(&self, vector: &mut [f64]);
}

/// The same standard deviation on every entry.
pub struct WhiteNoise(pub f64);

impl Noise for WhiteNoise {
    fn whiten(&self, vector: &mut [f64]) {
        vector.iter_mut().for_each(|entry| *entry /= self.0);
    }

    fn whiten_transposed(&self, vector: &mut [f64]) {
        self.whiten(vector);
    }
}
