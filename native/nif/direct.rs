//! Evaluating the steps of `EXLA.Direct.Steps`, which says what each one means.

use rustler::types::tuple::get_tuple;
use rustler::{Atom, Binary, Decoder, ListIterator, NifResult, ResourceArc, Term};
use smallvec::SmallVec;

use super::client::ClientHandle;
use super::handle::Live;
use super::terms;
use crate::direct::{self, Array, Axes, Layout, Windows};
use crate::pjrt::{Element, Shape};
use crate::runtime::{AlignedBytes, Buffer, HostBytes, Need};
use crate::subnormals::without_subnormals;

rustler::atoms! { bitcast }

/// `nil` if an operand has a pointer, and so is copied first, or has yet to be computed.
#[rustler::nif]
fn direct_run(
    client: Live<ClientHandle>,
    device: usize,
    shape: Shape,
    step: Term,
    percent_of_timeslice: i32,
) -> NifResult<Option<ResourceArc<Buffer>>> {
    rustler::schedule::consume_timeslice(step.get_env(), percent_of_timeslice);
    match run(client, device, shape, step, Evaluator { may_copy: false }) {
        Err(rustler::Error::Atom(_has_pointer)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[rustler::nif(schedule = "DirtyCpu")]
fn direct_run_dirty(
    client: Live<ClientHandle>,
    device: usize,
    shape: Shape,
    step: Term,
) -> NifResult<ResourceArc<Buffer>> {
    let engine = client.pool.engine()?;
    engine.cores.confine(|| run(client, device, shape, step, Evaluator { may_copy: true }))
}

fn run(
    client: Live<ClientHandle>,
    device: usize,
    shape: Shape,
    step: Term,
    evaluator: Evaluator,
) -> NifResult<ResourceArc<Buffer>> {
    client.pool.check_running()?;
    let need = if only_relabels(step) { Need::shared } else { Need::fresh };
    let room = client.pool.reserve(need(shape.bytes()))?;
    let result = without_subnormals(|| evaluator.array(step))?;
    Ok(Buffer::from_host_bytes(room, device, shape, result.bytes)?.into())
}

/// Whether the result is an operand's memory under another shape or type.
fn only_relabels(step: Term) -> bool {
    !step.is_tuple()
        || step
            .decode::<(Atom, Term, Term)>()
            .is_ok_and(|(name, x, _)| name == bitcast() && !x.is_tuple())
}

#[derive(Clone, Copy)]
struct Evaluator {
    may_copy: bool,
}

impl Evaluator {
    fn array(self, step: Term) -> NifResult<Array> {
        if !step.is_tuple() {
            let buffer: Live<Buffer> = step.decode()?;
            let bytes = buffer.lend(self.may_copy)?.ok_or(rustler::Error::Atom("has_pointer"))?;
            return Ok(Array { element: buffer.shape().element(), bytes });
        }
        let fields = get_tuple(step)?;
        let array = |step: &Term| self.array(*step);
        Ok(match (&*fields[0].atom_to_string()?, &fields[1..]) {
            ("binary", [shape, data]) => {
                let (shape, data): (Shape, Binary) = (shape.decode()?, data.decode()?);
                shape.check_size(&data)?;
                let bytes = HostBytes::Own(AlignedBytes::copy_of(&data)?);
                Ok(Array { element: shape.element(), bytes })
            }
            ("iota", [count]) => direct::iota(count.decode()?),
            ("convert", [x, to]) => direct::convert(&array(x)?, element(*to)?),
            ("bitcast", [x, to]) => Ok(Array { element: element(*to)?, ..array(x)? }),
            ("map", [name, operands]) => {
                let operands = operands.decode::<ListIterator>()?.map(|step| self.array(step));
                let operands = operands.collect::<NifResult<SmallVec<[_; 2]>>>()?;
                direct::map(&name.atom_to_string()?, &operands)
            }
            ("select", [predicate, on_true, on_false]) => {
                direct::select(&array(predicate)?, &array(on_true)?, &array(on_false)?)
            }
            ("view", [x, start, axes]) => {
                direct::view(&array(x)?, start.decode()?, &axes.decode()?)
            }
            ("write", [target, pieces]) => {
                return pieces.decode::<ListIterator>()?.try_fold(
                    array(target)?,
                    |target, piece| {
                        let (x, start, layout) = piece.decode()?;
                        Ok(direct::write(target, &self.array(x)?, start, &layout)?)
                    },
                );
            }
            ("gather", [x, windows]) => direct::gather(&array(x)?, &self.windows(*windows)?),
            ("scatter", [x, updates, windows, add]) => direct::scatter(
                array(x)?,
                &array(updates)?,
                &self.windows(*windows)?,
                add.decode()?,
            ),
            ("reduce", [x, length, name]) => {
                direct::reduce(&name.atom_to_string()?, &array(x)?, length.decode()?)
            }
            ("scan", [x, length, name]) => {
                direct::scan(&name.atom_to_string()?, array(x)?, length.decode()?)
            }
            ("position", [x, length, greatest, last]) => {
                direct::position(&array(x)?, length.decode()?, greatest.decode()?, last.decode()?)
            }
            ("argsort", [x, length, descending]) => {
                direct::argsort(&array(x)?, length.decode()?, descending.decode()?)
            }
            ("matmul", [left, right, sizes]) => {
                direct::matmul(&array(left)?, &array(right)?, sizes.decode()?)
            }
            _ => return Err(terms::expected("a step of a direct operation", step)),
        }?)
    }

    fn windows(self, term: Term) -> NifResult<Windows> {
        let (start, origins, indices, indexed, window, clamp) = term.decode()?;
        let (indices, indexed) = (self.array(indices)?, axes(indexed)?);
        Ok(Windows { start, origins, indices, indexed, window, clamp })
    }
}

fn element(term: Term) -> NifResult<&'static Element> {
    terms::element(term).ok_or_else(|| terms::expected("an element type", term))
}

fn axes(term: Term) -> NifResult<Axes> {
    term.decode::<ListIterator>()?.map(Term::decode).collect()
}

impl<'a> Decoder<'a> for Layout {
    fn decode(term: Term<'a>) -> NifResult<Self> {
        axes(term).map(Self::new)
    }
}
