//! The state of buffers that are handed out before their contents exist.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::error::{Code, Error, Result};

type Waker = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Queued,
    /// The plugin has the run, and would hold back another that takes its results.
    Launched,
    Settled,
}

/// The buffers share it. When the last of them goes, nobody wants the run any more.
#[derive(Default)]
pub struct Promise {
    state: Mutex<(Stage, Vec<(Stage, Waker)>)>,
    /// The run that failed, with the code and the reason.
    failure: OnceLock<(String, Code, String)>,
    on_drop: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Promise {
    pub fn has_reached(&self, stage: Stage) -> bool {
        self.state.lock().0 >= stage
    }

    /// Fails unless the contents are there.
    pub fn check(&self) -> Result<()> {
        if self.has_reached(Stage::Settled) { self.check_unbroken() } else { Err(Error::Pending) }
    }

    pub fn check_unbroken(&self) -> Result<()> {
        self.failure
            .get()
            .cloned()
            .map_or(Ok(()), |(run, code, reason)| Err(Error::Late { run, code, reason }))
    }

    /// Calls `wake`, which may not block, once `stage` is reached or never will be.
    pub fn when(&self, stage: Stage, wake: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        if state.0 < stage {
            return state.1.push((stage, Box::new(wake)));
        }
        drop(state);
        wake();
    }

    /// Blocks this thread.
    pub fn wait(&self) -> Result<()> {
        let (settled, wait) = crossbeam_channel::bounded::<()>(0);
        self.when(Stage::Settled, move || drop(settled));
        let _ = wait.recv();
        self.check()
    }

    pub fn advance(&self, stage: Stage) {
        let mut state = self.state.lock();
        state.0 = state.0.max(stage);
        let due: Vec<_> = state.1.extract_if(.., |(wanted, _)| *wanted <= stage).collect();
        drop(state);
        due.into_iter().for_each(|(_, wake)| wake());
    }

    /// A failure that came with an argument goes on naming the run that it started in.
    pub fn fail(&self, run: &str, error: &Error) {
        self.failure.get_or_init(|| match error.cause() {
            Error::Late { run, code, reason } => (run.clone(), *code, reason.clone()),
            own => (run.into(), own.code(), own.to_string()),
        });
        self.advance(Stage::Settled);
    }

    pub fn if_abandoned(&self, cancel: impl Fn() + Send + Sync + 'static) {
        self.on_drop.get_or_init(|| Box::new(cancel));
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.on_drop.get().inspect(|cancel| cancel());
        self.advance(Stage::Settled);
    }
}
