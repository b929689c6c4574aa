//! Where and when a program runs: run queues, lanes, and the life of a run.

mod arguments;
mod borrowed;
mod donation;
pub mod inline;
mod launch;
mod operands;
mod queue;
mod resolver;
mod run;
mod scheduler;
mod stop_flag;

pub use arguments::Argument;
pub use launch::{Launch, Loaded};
pub use run::{Caller, Outputs, Run};
pub use scheduler::Scheduler;
pub use stop_flag::StopFlag;
