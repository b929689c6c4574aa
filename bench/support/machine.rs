//! Finds the best that all cores can do, and prints it. It needs AVX2 and FMA, or AArch64.
//!
//!     machine flops         operations a second, in fused multiply-adds of f32
//!     machine read BYTES    bytes a second, in reading a buffer of that size again and again

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{array, env, thread};

#[cfg(target_feature = "avx512f")]
use std::arch::x86_64::{__m512 as Vector, _mm512_fmadd_ps as fmadd, _mm512_set1_ps as set1};
#[cfg(all(target_feature = "fma", not(target_feature = "avx512f")))]
use std::arch::x86_64::{__m256 as Vector, _mm256_fmadd_ps as fmadd, _mm256_set1_ps as set1};

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::{float32x4_t as Vector, vdupq_n_f32 as set1, vfmaq_f32};

const LANES: usize = size_of::<Vector>() / size_of::<f32>();
/// Enough independent sums to hide the latency, and few enough to stay in registers.
const SUMS: usize = if LANES == 8 { 12 } else { 24 };
const STEPS: usize = 10_000;

const HUGE_PAGE: usize = 2 << 20;
/// The vectors that a thread reads before it asks for more.
const PIECE: usize = HUGE_PAGE / size_of::<Vector>();
const LINE: usize = 64 / size_of::<Vector>();

const WINDOW: Duration = Duration::from_millis(30);

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let rate = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["flops"] => flops(),
        ["read", bytes] => bandwidth(bytes.parse().expect("a number of bytes")),
        _ => panic!("expected `flops` or `read BYTES`"),
    };
    println!("{rate:.1}");
}

fn flops() -> f64 {
    let job = || {
        let (factor, term) = black_box((splat(0.5), splat(1.0)));
        let mut sums: [Vector; SUMS] = array::from_fn(|_| black_box(term));
        for _ in 0..STEPS {
            for sum in &mut sums {
                *sum = multiply_add(factor, term, *sum);
            }
        }
        black_box(sums);
    };
    best(30, || jobs_per_second(job)) * (2 * LANES * SUMS * STEPS) as f64
}

/// Machines differ in how many streams and how much prefetching suit them, so each is tried.
fn bandwidth(bytes: usize) -> f64 {
    let mut memory = Vec::new();
    let pieces: Vec<_> = fill(&mut memory, bytes.div_ceil(HUGE_PAGE)).chunks(PIECE).collect();

    // Each window goes on where the last one stopped, so that none starts on what is cached.
    let next = AtomicUsize::new(0);
    let rate = |&(read, ahead): &(fn(&[Vector], usize), usize)| {
        let piece = || pieces[next.fetch_add(1, Ordering::Relaxed) % pieces.len()];
        jobs_per_second(|| read(piece(), ahead)) * HUGE_PAGE as f64
    };

    let (first, way) = [read::<1>, read::<2>, read::<4>, read::<8>]
        .into_iter()
        .flat_map(|read| [0, 512, 2048].map(|ahead| (read, ahead)))
        .map(|way| (rate(&way), way))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .expect("there are ways");
    first.max(best(4, || rate(&way)))
}

/// Writes `count` huge pages, if the system gives them, so that no read waits for a page fault.
fn fill(memory: &mut Vec<Vector>, count: usize) -> &[Vector] {
    memory.reserve_exact((count + 1) * PIECE);
    let start = memory.as_ptr().align_offset(HUGE_PAGE);

    #[cfg(target_os = "linux")]
    {
        const MADV_HUGEPAGE: i32 = 14;
        unsafe extern "C" {
            fn madvise(address: *mut u8, bytes: usize, advice: i32) -> i32;
        }
        // SAFETY: the range is inside the allocation, and this advice changes no contents.
        unsafe { madvise(memory.as_mut_ptr().add(start).cast(), count * HUGE_PAGE, MADV_HUGEPAGE) };
    }

    memory.extend((0..start + count * PIECE).map(|index| splat(index as f32)));
    &memory[start..]
}

fn read<const STREAMS: usize>(piece: &[Vector], ahead: usize) {
    let piece: &[Vector; PIECE] = piece.try_into().expect("a whole piece");
    let one = black_box(splat(1.0));
    let mut sums = [one; 8];
    let lines_per_stream = sums.len() / STREAMS;

    for step in 0..PIECE / (sums.len() * LINE) {
        for (index, sum) in sums.iter_mut().enumerate() {
            let stream = index / lines_per_stream;
            let line = index % lines_per_stream;
            let start = stream * (PIECE / STREAMS) + (step * lines_per_stream + line) * LINE;
            if ahead > 0 {
                prefetch(piece.as_ptr().wrapping_add(start).wrapping_byte_add(ahead));
            }
            for &vector in &piece[start..start + LINE] {
                *sum = multiply_add(vector, one, *sum);
            }
        }
    }
    black_box(sums);
}

/// Has every core do `job` again and again, for one window.
fn jobs_per_second(job: impl Fn() + Sync) -> f64 {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let start = Instant::now();
    let work = || (0..).take_while(|_| start.elapsed() < WINDOW).inspect(|_| job()).count();

    let jobs = thread::scope(|scope| {
        let others: Vec<_> = (1..cores).map(|_| scope.spawn(work)).collect();
        work() + others.into_iter().map(|other| other.join().expect("no panic")).sum::<usize>()
    });
    jobs as f64 / start.elapsed().as_secs_f64()
}

fn best(tries: usize, rate: impl Fn() -> f64) -> f64 {
    (0..tries).map(|_| rate()).fold(0.0, f64::max)
}

fn splat(value: f32) -> Vector {
    // SAFETY: the program is compiled for the processor that runs it.
    unsafe { set1(value) }
}

fn multiply_add(a: Vector, b: Vector, sum: Vector) -> Vector {
    // SAFETY: the program is compiled for the processor that runs it.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        return vfmaq_f32(sum, a, b);
        #[cfg(target_arch = "x86_64")]
        return fmadd(a, b, sum);
    }
}

#[cfg(target_arch = "x86_64")]
fn prefetch(address: *const Vector) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: a prefetch of any address is harmless.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

#[cfg(target_arch = "aarch64")]
fn prefetch(address: *const Vector) {
    // SAFETY: a prefetch of any address is harmless.
    unsafe { std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly)) }
}
