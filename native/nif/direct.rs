//! Evaluating the steps of `EXLA.Direct.Steps`, which says what each one means.

use exla_compute::movement::Windows;
use exla_compute::reduce::Fold;
use exla_compute::subnormals::without_subnormals;
use exla_compute::{Axes, DType, Instructions, Layout, Shape};
use rustler::types::tuple::get_tuple;
use rustler::{Atom, Binary, ListIterator, NifResult, ResourceArc, Term};

use super::client::ClientHandle;
use super::handle::Live;
use super::terms::{self, Typespec};
use crate::direct::{self, Array};
use crate::error::Error;
use crate::runtime::{AlignedBytes, Buffer, HostBytes, Need};

rustler::atoms! { bitcast }

/// `nil` if an operand has a pointer, and so is copied first, or has yet to be computed.
#[rustler::nif]
fn direct_run(
    client: Live<ClientHandle>,
    device: usize,
    typespec: Typespec,
    step: Term,
    percent_of_timeslice: i32,
) -> NifResult<Option<ResourceArc<Buffer>>> {
    rustler::schedule::consume_timeslice(step.get_env(), percent_of_timeslice);
    finish(run(client, device, typespec.0, step, Evaluator { may_copy: false }))
}

/// The columns of a panel of quantized weights, on this processor.
#[rustler::nif]
fn panel_width() -> usize {
    exla_compute::gemm::panel_width()
}

/// The set that our kernels use. The benchmark may `limit` it, before anything has run.
#[rustler::nif]
fn instructions(limit: Option<Binary>) -> &'static str {
    let limit = limit.and_then(|name| Instructions::at_most(&name));
    limit.map_or_else(Instructions::best, Instructions::make_best).name()
}

#[rustler::nif]
fn weight_formats() -> Vec<&'static str> {
    exla_compute::gemm::format_names()
}

#[rustler::nif(schedule = "DirtyCpu")]
fn direct_run_dirty(
    client: Live<ClientHandle>,
    device: usize,
    typespec: Typespec,
    step: Term,
) -> NifResult<Option<ResourceArc<Buffer>>> {
    let engine = client.pool.engine()?;
    finish(
        engine
            .cores
            .confine(|| run(client, device, typespec.0, step, Evaluator { may_copy: true })),
    )
}

/// Why a step has given no array.
enum Stop {
    /// It would have to copy an operand or wait for one, which a normal scheduler may not.
    TooSlow,
    Failed(rustler::Error),
}

impl From<rustler::Error> for Stop {
    fn from(error: rustler::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<exla_compute::Error> for Stop {
    fn from(error: exla_compute::Error) -> Self {
        Error::from(error).into()
    }
}

fn finish(outcome: Result<Buffer, Stop>) -> NifResult<Option<ResourceArc<Buffer>>> {
    match outcome {
        Ok(buffer) => Ok(Some(buffer.into())),
        Err(Stop::TooSlow) => Ok(None),
        Err(Stop::Failed(error)) => Err(error),
    }
}

fn run(
    client: Live<ClientHandle>,
    device: usize,
    shape: Shape,
    step: Term,
    evaluator: Evaluator,
) -> Result<Buffer, Stop> {
    client.pool.check_running()?;
    let need = if only_relabels(step) { Need::shared } else { Need::fresh };
    let reservation = client.pool.reserve(need(shape.bytes()))?;
    let result = without_subnormals(|| evaluator.array(step))?;
    Ok(Buffer::from_host_bytes(reservation, device, shape, result.bytes)?)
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
    fn array(self, step: Term) -> Result<Array, Stop> {
        if !step.is_tuple() {
            let buffer: Live<Buffer> = step.decode()?;
            let bytes = buffer.lend(self.may_copy)?.ok_or(Stop::TooSlow)?;
            return Ok(Array { dtype: buffer.shape().dtype(), bytes });
        }
        let fields = get_tuple(step)?;
        let array = |step: &Term| self.array(*step);
        Ok(match (&*fields[0].atom_to_string()?, &fields[1..]) {
            ("binary", [shape, data]) => {
                let Typespec(shape) = shape.decode()?;
                let data: Binary = data.decode()?;
                shape.check_size(&data)?;
                let bytes = HostBytes::Own(AlignedBytes::copy_of(&data)?);
                Ok(Array { dtype: shape.dtype(), bytes })
            }
            ("iota", [count]) => direct::iota(count.decode()?),
            ("convert", [x, to]) => direct::convert(&array(x)?, dtype(*to)?),
            ("bitcast", [x, to]) => Ok(Array { dtype: dtype(*to)?, ..array(x)? }),
            ("map", [name, operands]) => {
                let (first, rest) = operands.list_get_cell()?;
                let x = array(&first)?;
                let name = name.atom_to_string()?;
                match rest.list_get_cell() {
                    Ok((second, _)) => direct::map(&name, &x, &array(&second)?),
                    Err(_) => direct::map(&name, &x, &x),
                }
            }
            ("select", [predicate, on_true, on_false]) => {
                direct::select(&array(predicate)?, &array(on_true)?, &array(on_false)?)
            }
            ("view", [x, start, axes]) => {
                direct::view(&array(x)?, start.decode()?, &layout(*axes)?)
            }
            ("write", [target, pieces]) => {
                return pieces.decode::<ListIterator>()?.try_fold(
                    array(target)?,
                    |target, piece| {
                        let (x, start, axes) = piece.decode()?;
                        Ok(direct::write(target, &self.array(x)?, start, &layout(axes)?)?)
                    },
                );
            }
            ("gather", [x, windows]) => {
                let x = array(x)?;
                self.with_windows(*windows, |windows| direct::gather(&x, windows))?
            }
            ("scatter", [x, updates, windows, add]) => {
                let target = array(x)?;
                let updates = array(updates)?;
                let add = add.decode()?;
                self.with_windows(*windows, |windows| {
                    direct::scatter(target, &updates, windows, add)
                })?
            }
            ("reduce", [x, length, name]) => {
                direct::reduce(fold(*name)?, &array(x)?, length.decode()?)
            }
            ("scan", [x, length, name]) => direct::scan(fold(*name)?, &array(x)?, length.decode()?),
            ("position", [x, length, greatest, last]) => {
                let fold = if greatest.decode()? { Fold::Max } else { Fold::Min };
                direct::position(fold, &array(x)?, length.decode()?, last.decode()?)
            }
            ("argsort", [x, length, descending]) => {
                direct::argsort(&array(x)?, length.decode()?, descending.decode()?)
            }
            ("matmul", [left, right, sizes]) => {
                direct::matmul(&array(left)?, &array(right)?, sizes.decode()?)
            }
            _ => return Err(terms::expected("a step of a direct operation", step).into()),
        }?)
    }

    fn with_windows<R>(self, term: Term, work: impl FnOnce(&Windows) -> R) -> Result<R, Stop> {
        let (start, origins, indices, indexed, window, clamp) = term.decode()?;
        Ok(work(&Windows {
            start,
            origins: layout(origins)?,
            indices: self.array(indices)?.flat()?.elements()?,
            indexed: axes(indexed)?,
            window: layout(window)?,
            clamp,
        }))
    }
}

fn dtype(term: Term) -> NifResult<DType> {
    terms::dtype(term).ok_or_else(|| terms::expected("an element type", term))
}

fn fold(name: Term) -> Result<Fold, Stop> {
    Ok(Fold::named(name.atom_to_string()?.as_bytes())?)
}

fn axes(term: Term) -> NifResult<Axes> {
    term.decode::<ListIterator>()?.map(Term::decode).collect()
}

fn layout(term: Term) -> NifResult<Layout> {
    axes(term).map(Layout::merged)
}
