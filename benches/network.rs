//! Our side of the `network` benchmarks: median seconds for each task on one thread, as JSON.

#[path = "../src/allocator.rs"]
mod allocator;

use std::cell::RefCell;
use std::time::Instant;

use anyhow::Result;
use lssflow_bnn::{Compute, Device, Examples, Plan, Training, backend};
use lssflow_numerics::random::Stream;
use serde_json::json;

fn median_gap(times: &[Instant]) -> f64 {
    let mut gaps = Vec::from_iter(times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()));
    gaps.sort_by(f64::total_cmp);
    gaps[gaps.len() / 2]
}

/// A ready image, since the peer does not draw its maps either.
struct Ready(Vec<f32>);

impl Examples for Ready {
    fn draw(&self, _: &str, index: usize, image: &mut [f32]) -> Result<Vec<f64>> {
        image.copy_from_slice(&self.0);
        Ok(vec![(index as f64).sin(); 3])
    }
}

fn training_step(pixels: usize, channels: usize, steps: usize) -> Result<f64> {
    let compute = Compute { device: Device::Cpu, threads: 1 };
    let plan = Plan { pixels, channels, parameters: 3, training: Training::default(), compute, seed: 0 };
    let (mut stream, times) = (Stream::new(0, "benchmark", 0), RefCell::new(Vec::new()));
    let image = Ready((0..plan.image_len()).map(|_| stream.normal() as f32).collect());
    backend(&plan)?.train(None, 0..steps, &image, &|step| {
        times.borrow_mut().extend((step < steps).then(Instant::now));
        Ok(())
    })?;
    Ok(median_gap(&times.into_inner()))
}

fn main() -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;
    let time = |(pixels, channels, steps)| {
        Ok(json!([pixels, channels, steps, training_step(pixels, channels, steps)?]))
    };
    let times: Result<Vec<_>> = [(64, 12, 100), (64, 1, 100), (256, 3, 10)].into_iter().map(time).collect();
    println!("{}", json!(times?));
    Ok(())
}
