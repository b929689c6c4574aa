//! RustFFT's plans, of which the latest are kept. One takes as long to make as ten transforms.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use num_traits::Float;
use parking_lot::Mutex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::dtype::Element;

/// The points of all the plans that are kept.
pub const LONGEST: usize = 1 << 19;
/// Fewer points are transformed before another thread has joined in.
pub const MIN_TASK: usize = 1 << 13;

#[derive(Clone, Copy)]
pub struct Transform {
    /// The operand is cut off at this, or filled up with zeros.
    pub length: usize,
    pub inverse: bool,
    /// A part of a result that is no larger becomes zero.
    pub eps: f64,
}

impl Transform {
    pub(super) fn direction(self) -> FftDirection {
        if self.inverse { FftDirection::Inverse } else { FftDirection::Forward }
    }
}

type Key = (usize, Kind);

static PLANS: Mutex<VecDeque<(Key, Arc<dyn Any + Send + Sync>)>> = Mutex::new(VecDeque::new());

pub trait Real: FftNum + Float + Element {}
impl<T: FftNum + Float + Element> Real for T {}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    FromReal,
    ToReal,
    Complex(FftDirection),
}

pub enum Plan<T> {
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
    Complex(Arc<dyn Fft<T>>),
}

pub fn plan<T: Real>(length: usize, kind: Kind) -> Arc<Plan<T>> {
    let kept = |(known, plan): &(Key, Arc<dyn Any + Send + Sync>)| {
        (*known == (length, kind)).then(|| plan.clone().downcast().ok())?
    };
    if let Some(plan) = PLANS.lock().iter().find_map(kept) {
        return plan;
    }
    let plan = Arc::new(match kind {
        Kind::FromReal => Plan::FromReal(RealFftPlanner::new().plan_fft_forward(length)),
        Kind::ToReal => Plan::ToReal(RealFftPlanner::new().plan_fft_inverse(length)),
        Kind::Complex(direction) => Plan::Complex(FftPlanner::new().plan_fft(length, direction)),
    });
    let mut plans = PLANS.lock();
    plans.push_back(((length, kind), plan.clone()));
    while plans.iter().map(|((length, _), _)| length).sum::<usize>() > LONGEST {
        plans.pop_front();
    }
    plan
}
