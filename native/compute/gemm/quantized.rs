//! Weights that exist only as panels, of a format that multiplies bytes.
//!
//! `EXLA.Panels` reads the same layouts in plain StableHLO.

use super::blocks::Gemm;
use super::choice::runnable;
use super::format::Word;
use super::microkernel::Microkernel;
use super::tasks::pack;
use crate::context::Context;
use crate::error::{Error, Result, require};
use crate::shape::Output;
use crate::simd::Instructions;
use crate::view::View;

/// How they are laid out.
#[derive(Clone, Copy)]
pub struct Quantized<'a> {
    /// The name of a format.
    pub format: &'a [u8],
    /// The columns of a panel.
    pub width: usize,
    /// Of the matrix.
    pub sizes: [usize; 2],
}

/// The width that this processor multiplies fastest.
pub fn panel_width() -> usize {
    runnable(Instructions::best()).next().expect("some need no instructions").columns
}

impl Quantized<'_> {
    /// Rounds one matrix to its panels.
    pub fn pack(self, context: Context, weights: &View, out: Output) -> Result<()> {
        let [depth, columns] = self.sizes;
        require!(weights.stack_of_f32()? == [1, depth, columns], "{weights} has other sizes");
        let gemm = Gemm::new(self.microkernel(context.instructions, out.bytes)?, depth);
        pack(context.threads, &gemm, weights.matrix(0), out.bytes);
        Ok(())
    }

    /// The one that reads these panels.
    pub(super) fn microkernel(
        self,
        instructions: Instructions,
        panels: &[u8],
    ) -> Result<&'static Microkernel> {
        let Self { format, width, sizes: [depth, columns] } = self;
        let name = format.escape_ascii();
        let suits = |kernel: &&Microkernel| {
            kernel.format.is_called(format)
                && kernel.format.word == Word::FourI8
                && kernel.columns == width
        };
        let microkernel = runnable(instructions).find(suits).ok_or_else(|| {
            Error::Argument(format!("this processor has no {name} weights in panels of {width}"))
        })?;
        let may_fit =
            depth.checked_mul(columns).is_some_and(|n| (1..=2 * panels.len()).contains(&n));
        require!(
            may_fit
                && Gemm::new(microkernel, depth).packed_size(columns) == panels.len()
                && panels.as_ptr().cast::<f32>().is_aligned(),
            "{} bytes are not the panels of {depth} by {columns} {name} weights",
            panels.len()
        );
        Ok(microkernel)
    }
}
