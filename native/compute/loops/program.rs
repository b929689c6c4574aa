//! The steps of a loop, and what takes them on one block after another.

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

use super::blocks::{Blocks, Place};
use super::operand::{Lines, Operand};
use crate::dtype::DType;
use crate::elementwise::Function;
use crate::error::{Error, Result};
use crate::scratch::Scratch;
use crate::simd::{Instructions, LINE};

/// Its values are the operands and then the steps. The last is its result.
pub struct Program {
    steps: Vec<Step>,
    dtypes: SmallVec<[DType; 8]>,
    /// Where each value is kept. An operand has a slot to itself, since it may serve many blocks.
    slots: SmallVec<[usize; 8]>,
    instructions: Instructions,
}

struct Step {
    function: Function,
    reads: SmallVec<[usize; 3]>,
}

impl Program {
    /// Steps are separated by commas. Each is a name and the indices of earlier values, as in
    /// `subtract 0 1,f64 2`. The name is that of a [`Function`], or of a type to convert to.
    pub fn new(text: &str, operands: &[Operand], instructions: Instructions) -> Result<Self> {
        let mut dtypes: SmallVec<_> = operands.iter().map(|operand| operand.dtype).collect();
        let mut steps = Vec::new();
        for text in text.split_terminator(',') {
            let step = Step::new(text, &dtypes, instructions)?;
            dtypes.push(step.function.result);
            steps.push(step);
        }
        let slots = assign_slots(operands.len(), &steps);
        Ok(Self { steps, dtypes, slots, instructions })
    }

    pub fn result(&self) -> DType {
        *self.dtypes.last().expect("a loop has operands")
    }

    /// The bytes of an element of its widest value.
    pub fn widest(&self) -> usize {
        self.dtypes.iter().map(|dtype| dtype.size()).max().unwrap_or(1)
    }

    /// Whether it keeps no value between steps, given that its last one `writes` the result.
    pub fn is_direct(&self, writes: bool) -> bool {
        self.steps.len() <= usize::from(writes)
    }

    /// For each element, in units of a cheap step.
    pub fn work(&self) -> usize {
        self.dtypes.len()
    }

    /// Gives `work` a machine, for the thread that calls this.
    pub fn with_machine(&self, blocks: &Blocks, operands: &[Lines], work: impl FnOnce(Machine)) {
        // The odd line keeps slots out of each other's cache sets.
        let size = (blocks.most() * self.widest()).next_multiple_of(LINE) + LINE;
        let count = self.slots.iter().max().map_or(0, |last| last + 1);
        let mut memory = Scratch::new(count * size / size_of::<f32>());
        let slots = cast_slice_mut(&mut memory).chunks_mut(size).collect();
        let held = SmallVec::from_elem(None, operands.len());
        let in_place = SmallVec::from_elem(None, operands.len());
        work(Machine { program: self, blocks, operands, slots, in_place, held });
    }
}

impl Step {
    fn new(text: &str, dtypes: &[DType], instructions: Instructions) -> Result<Self> {
        let invalid = || Error::Argument(format!("the step `{text}` of a loop is invalid"));
        let (name, reads) = text.split_once(' ').ok_or_else(invalid)?;
        let index = |text: &str| text.parse().ok().filter(|&index| index < dtypes.len());
        let reads: SmallVec<[_; 3]> =
            reads.split(' ').map(index).collect::<Option<_>>().ok_or_else(invalid)?;
        let dtype = dtypes[reads[reads.len() - 1]];
        let function = match DType::parse(name) {
            Some(to) => Function::conversion(dtype, to),
            None if name == "select" => Function::select(dtype),
            None => Function::quick(name, dtype, instructions),
        }?;
        let fits = reads.iter().map(|&read| &dtypes[read]).eq(&function.operands);
        fits.then_some(Self { function, reads }).ok_or_else(invalid)
    }
}

/// Gives each step a slot that no value in use has.
fn assign_slots(operands: usize, steps: &[Step]) -> SmallVec<[usize; 8]> {
    let mut slots: SmallVec<_> = (0..operands).collect();
    for index in 0..steps.len() {
        let is_taken = |slot: &usize| {
            steps[index..]
                .iter()
                .flat_map(|step| &step.reads)
                .any(|&read| slots.get(read) == Some(slot))
        };
        let free = (operands..).find(|slot| !is_taken(slot));
        slots.extend(free);
    }
    slots
}

pub struct Machine<'a> {
    program: &'a Program,
    blocks: &'a Blocks<'a>,
    operands: &'a [Lines<'a>],
    slots: SmallVec<[&'a mut [u8]; 8]>,
    /// For each operand, its block if that is read where it lies.
    in_place: SmallVec<[Option<&'a [u8]>; 8]>,
    /// For each operand, the start and the length of the block that its slot has.
    held: SmallVec<[Option<(isize, usize)>; 8]>,
}

impl<'a> Machine<'a> {
    /// The program's result for a block of `count` elements.
    pub fn compute(&mut self, place: &Place, count: usize) -> &[u8] {
        self.load(place, count);
        self.take_steps(self.program.steps.len(), count);
        self.value(self.program.dtypes.len() - 1, count)
    }

    /// The same, if that is a piece of an operand as it lies.
    pub fn untouched(&self, place: &Place, count: usize) -> Option<&'a [u8]> {
        let lines = self.operands.last().filter(|_| self.program.steps.is_empty())?;
        lines.in_place(self.start(lines, place), count)
    }

    /// As `compute`, into `out`.
    pub fn write(&mut self, place: &Place, out: &mut [u8]) {
        let Program { steps, instructions, .. } = self.program;
        let Some((last, others)) = steps.split_last() else {
            let lines = &self.operands[self.operands.len() - 1];
            return lines.copy(*instructions, self.start(lines, place), out);
        };
        let count = out.len() / last.function.result.size();
        self.load(place, count);
        self.take_steps(others.len(), count);
        self.apply(last, count, out);
    }

    fn start(&self, Lines { operand, .. }: &Lines, place: &Place) -> isize {
        operand.start + self.blocks.offset(place, &operand.layout)
    }

    /// Finds the blocks that are read in place, and copies the others.
    fn load(&mut self, place: &Place, count: usize) {
        for (index, lines) in self.operands.iter().enumerate() {
            let start = self.start(lines, place);
            self.in_place[index] = lines.in_place(start, count);
            let is_held = self.held[index].is_some_and(|held| held.0 == start && held.1 >= count);
            if self.in_place[index].is_none() && !is_held {
                let out = &mut self.slots[index][..count * lines.operand.dtype.size()];
                lines.copy(self.program.instructions, start, out);
                self.held[index] = Some((start, count));
            }
        }
    }

    fn take_steps(&mut self, steps: usize, count: usize) {
        let program = self.program;
        let slots = &program.slots[self.operands.len()..];
        for (step, &slot) in program.steps[..steps].iter().zip(slots) {
            let out = std::mem::take(&mut self.slots[slot]);
            self.apply(step, count, &mut out[..count * step.function.result.size()]);
            self.slots[slot] = out;
        }
    }

    fn apply(&self, step: &Step, count: usize, out: &mut [u8]) {
        let mut runs: [&[u8]; 3] = Default::default();
        for (run, &read) in runs.iter_mut().zip(&step.reads) {
            *run = self.value(read, count);
        }
        (step.function.apply)(self.program.instructions, runs, out);
    }

    fn value(&self, index: usize, count: usize) -> &[u8] {
        let Program { slots, dtypes, .. } = self.program;
        let in_slot = || &self.slots[slots[index]][..count * dtypes[index].size()];
        self.in_place.get(index).copied().flatten().unwrap_or_else(in_slot)
    }
}
