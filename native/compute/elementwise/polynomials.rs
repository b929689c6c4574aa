//! Functions whose bounds leave room to work them out in their own type.
//!
//! A table has the highest power first, and is fitted at Chebyshev's points. As with the
//! [series](super::series), NaN stands for an argument that is not covered.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E};
use std::hint::select_unpredictable as select;

use num_traits::{AsPrimitive, Float};

use super::series::{FACTORIALS, HALF_PI_REST, LN_2_REST, ROUND, logarithm, only_if};
use super::wider::{DoubleDouble, Wider};

/// `(asin(x) / x - 1) / x²` by `x²`, up to 1/4.
const ASIN_F32: [f64; 6] = [
    0.03369084720283012,
    0.017149238357677253,
    0.03110066273549457,
    0.04459940152851218,
    0.07500094543497424,
    0.16666666337430908,
];
const ASIN_F64: [f64; 13] = [
    0.028757851367421566,
    -0.014851887071247204,
    0.01740087944269402,
    0.005457506718640358,
    0.01032281435018578,
    0.011479177415184906,
    0.013971212973552933,
    0.017352392720869973,
    0.02237217294214989,
    0.030381944138531247,
    0.04464285714635543,
    0.07499999999998433,
    0.16666666666666669,
];

/// `erf(x) / x - 1` by `x²`, up to 1.
const ERF_NEAR: [f64; 12] = [
    -7.783072047256754e-10,
    1.3712628814674872e-08,
    -1.6206608356867929e-07,
    1.6447154868122808e-06,
    -1.4924712509522804e-05,
    0.0001205529346521502,
    -0.000854832591965114,
    0.005223977605729029,
    -0.026866170643026575,
    0.11283791670943219,
    -0.3761263890318347,
    0.12837916709551256,
];
/// `log(erfc(x))` by `x - 1`, up to an `x` of 6. Its errors are weighted by `erfc(x)`.
const ERF_FAR: [f64; 19] = [
    7.890419981731615e-13,
    -2.316390721918692e-11,
    3.1067114966103573e-10,
    -2.513933300683208e-09,
    1.3493134228676486e-08,
    -4.799140860729681e-08,
    8.916648336521601e-08,
    1.5567823816993102e-07,
    -2.0742835896663624e-06,
    9.62107994057386e-06,
    -2.7166609509699406e-05,
    2.6281199600814773e-05,
    0.0002373214495591093,
    -0.0019779023534827866,
    0.010033825346646178,
    -0.04156109803984376,
    -0.8431072563587313,
    -2.6389675142347886,
    -1.8496055099332482,
];

/// `erf_inv(x) / x` by `w - 3.125` up to a `w` of 6.25, then by `√w - 3.25` up to 16, and then by `√w - 5`.
const ERF_INV: [[f64; 24]; 3] = [
    [
        3.240704459379902e-21,
        -1.113483769832702e-21,
        -3.4996044354754177e-19,
        1.150022252066253e-18,
        1.557432024623325e-17,
        -1.3016928016796445e-16,
        -4.0282154327661744e-17,
        6.596407712420834e-15,
        -4.001237735091896e-14,
        -8.118399443074353e-14,
        2.6304834740560442e-12,
        -1.2976885526532075e-11,
        -5.414287198084716e-11,
        1.0512181539804126e-09,
        -4.11266082002324e-09,
        -2.9070382262927266e-08,
        4.234788173782339e-07,
        -1.3654691850603575e-06,
        -1.3882523394405316e-05,
        0.00018673420802464837,
        -0.000740702534154477,
        -0.00603367087142785,
        0.2401581824255883,
        1.6536545626831027,
    ],
    [
        5.487335439137241e-10,
        -5.788250588594943e-10,
        -3.138932368352232e-09,
        9.389633722498276e-09,
        -8.770282168423817e-09,
        -2.3078714621003915e-08,
        1.2445857289668461e-07,
        -2.4396411804569486e-07,
        -2.2966226886650393e-08,
        1.4809306457802715e-06,
        -3.9876247887651065e-06,
        2.932761850523956e-06,
        1.2465536702140645e-05,
        -4.7320712324528695e-05,
        6.828703203637975e-05,
        2.4031516162718254e-05,
        -0.00035503780510950006,
        0.0009532893413892651,
        -0.001688275535936192,
        0.0024914420979620863,
        -0.0037512085082121267,
        0.005370914553554989,
        1.0052589676941652,
        3.0838856104922208,
    ],
    [
        -5.2519123954894025e-14,
        1.6154250398003045e-13,
        1.1223791630030041e-13,
        -1.7037690420420358e-12,
        6.144587650821574e-12,
        -1.4224094722130872e-11,
        1.34501972272845e-11,
        5.811816445180476e-11,
        -3.786622303755134e-10,
        1.3285593720101857e-09,
        -3.5360734171720338e-09,
        7.812797292825312e-09,
        -1.5212589011761794e-08,
        2.9022418608104978e-08,
        -6.757310566487053e-08,
        2.2905179664107215e-07,
        -9.930254205517079e-07,
        4.52605268731495e-06,
        -1.968177120394021e-05,
        7.599527808370908e-05,
        -0.00021503011979880947,
        -0.00013871931837973199,
        1.0103004648645448,
        4.849906401408584,
    ],
];

#[inline(always)]
pub fn exp(x: f64) -> f64 {
    let (power, excess) = exponential(x);
    // The result is flushed to zero down here, where masks put their arguments.
    select(x < -709.0, 0.0, only_if(x.abs() < 708.0, power.mul_add(excess, power)))
}

#[inline(always)]
pub fn sigmoid(x: f64) -> f64 {
    let power = exp(-x.abs());
    let (numerator, sum) = (select(x < 0.0, power, 1.0), 1.0 + power);
    // One step of refinement takes back what the sum has rounded away.
    let inverse = sum.recip();
    let rough = numerator * inverse;
    let residual = rough.mul_add(sum - 1.0 - power, rough.mul_add(-sum, numerator));
    residual.mul_add(inverse, rough)
}

#[inline(always)]
pub fn tanh(x: f64) -> f64 {
    let (power, excess) = exponential(2.0 * select(x.abs() > 20.0, 20.0, x.abs()));
    let less_one = power.mul_add(excess, power - 1.0);
    (less_one / (less_one + 2.0)).copysign(x)
}

#[inline(always)]
pub fn asin<T: Float + 'static>(x: T) -> T
where
    f64: AsPrimitive<T>,
{
    let is_steep = x.abs() > 0.5.as_();
    let quarters = select(is_steep, T::one(), T::zero());
    arc(x.abs(), [quarters, select(is_steep, (-2.0).as_(), T::one())]).copysign(x)
}

#[inline(always)]
pub fn acos<T: Float + 'static>(x: T) -> T
where
    f64: AsPrimitive<T>,
{
    let is_steep = x.abs() > 0.5.as_();
    let quarters = select(is_steep, T::one() - T::one().copysign(x), T::one());
    arc(x.abs(), [quarters, select(is_steep, 2.0.as_(), -T::one()) * T::one().copysign(x)])
}

#[inline(always)]
pub fn erf(x: f64) -> f64 {
    let near = horner::<_, 12>(x * x, |index| ERF_NEAR[index]).mul_add(x, x);
    let beyond = select(x.abs() > 6.0, 6.0, x.abs()) - 1.0;
    let (power, excess) = exponential(horner::<_, 19>(beyond, |index| ERF_FAR[index]));
    select(beyond < 0.0, near, power.mul_add(-excess, 1.0 - power)).copysign(x)
}

/// In the way of Giles, with `w = -log(1 - x²)`.
#[inline(always)]
pub fn erf_inv(x: f64) -> f64 {
    let w = -logarithm::<DoubleDouble>(x.mul_add(-x, 1.0)).rounded();
    let choose =
        |[middle, near, far]: [f64; 3]| select(w < 6.25, middle, select(w < 16.0, near, far));
    let offset = select(w < 6.25, w, w.sqrt()) - choose([3.125, 3.25, 5.0]);
    let factor = horner::<_, 24>(offset, |index| choose(ERF_INV.map(|table| table[index])));
    only_if(x.abs() < 1.0, x * factor)
}

/// A power of two and an excess, with `exp(x) = power * (1 + excess)`.
#[inline(always)]
fn exponential(x: f64) -> (f64, f64) {
    let shifted = x.mul_add(LOG2_E, ROUND);
    let back = ROUND - shifted;
    let rest = back.mul_add(LN_2_REST, back.mul_add(LN_2, x));
    let series = horner::<_, 12>(rest, |index| FACTORIALS[13 - index].recip());
    let power = f64::from_bits(1f64.to_bits().wrapping_add(shifted.to_bits() << 52));
    (power, (rest * rest).mul_add(series, rest))
}

/// So many quarter turns, and `times` an arcsine: of `size` up to 1/2, and above of `√((1 - size) / 2)`.
#[inline(always)]
fn arc<T: Float + 'static>(size: T, [quarters, times]: [T; 2]) -> T
where
    f64: AsPrimitive<T>,
{
    let is_steep = size > 0.5.as_();
    let square = select(is_steep, (T::one() - size) * 0.5.as_(), size * size);
    let sine = select(is_steep, square.sqrt(), size);
    let (series, rest_of_turn) = match size_of::<T>() {
        4 => {
            (horner::<_, 6>(square, |n| ASIN_F32[n].as_()), FRAC_PI_2 - f64::from(FRAC_PI_2 as f32))
        }
        _ => (horner::<_, 13>(square, |n| ASIN_F64[n].as_()), HALF_PI_REST[0]),
    };
    let first = times * sine;
    let others = (square * series).mul_add(first, quarters * rest_of_turn.as_());
    let turn = quarters * FRAC_PI_2.as_();
    let rounded = turn + first;
    rounded + (turn - rounded + first + others)
}

/// The higher powers go in pairs, which halves the chain of steps. The last ones decide the error.
#[inline(always)]
fn horner<T: Float, const TERMS: usize>(x: T, coefficient: impl Fn(usize) -> T) -> T {
    let pairs = (TERMS - 3) / 2;
    let square = x * x;
    let mut sum = coefficient(0);
    for pair in 0..pairs {
        sum = sum.mul_add(square, x.mul_add(coefficient(2 * pair + 1), coefficient(2 * pair + 2)));
    }
    for index in 2 * pairs + 1..TERMS {
        sum = sum.mul_add(x, coefficient(index));
    }
    sum
}
