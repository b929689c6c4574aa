//! What a program asks of a callback, and the answer.

use crossbeam_channel::{Receiver, Sender, bounded};

use super::{Incoming, Outgoing};

pub struct Request {
    pub name: Vec<u8>,
    pub device: usize,
    pub operands: Vec<Outgoing>,
    pub has_results: bool,
    pub reply: Reply,
}

/// A callback's results, or why there are none.
pub type Answer = std::result::Result<Vec<Incoming>, String>;

/// Takes the one answer to a request.
pub struct Reply(Sender<Answer>);

impl Reply {
    pub fn channel() -> (Self, Receiver<Answer>) {
        let (sender, receiver) = bounded(1);
        (Self(sender), receiver)
    }

    pub fn send(self, answer: Answer) {
        // Nobody is listening if the run has ended meanwhile.
        let _ = self.0.send(answer);
    }
}
