//! Arithmetic: exact up to 38 digits, and in floating point once a float or an endless fraction
//! is involved.

use std::cmp::Ordering;
use std::fmt;

use super::Args;
use super::value::{Cell, Stop, Value, fail, settle};
use crate::value::number::{self, OUT_OF_RANGE};

const DIGITS_MAX: u8 = 38;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Exact { digits: i128, scale: u8 },
    Float(f64),
}

fn power_of_ten(exponent: u8) -> Option<i128> {
    10_i128.checked_pow(exponent.into())
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Float(value) => value.fmt(f),
            Self::Exact { digits, scale: 0 } => f.write_str(itoa::Buffer::new().format(digits)),
            Self::Exact { digits, scale } => {
                let text = format!("{:01$}", digits.unsigned_abs(), usize::from(scale) + 1);
                let (whole, fraction) = text.split_at(text.len() - usize::from(scale));
                write!(f, "{}{whole}.{fraction}", if digits < 0 { "-" } else { "" })
            }
        }
    }
}

impl Number {
    pub(super) fn parse(text: &str) -> Result<Self, Stop> {
        let scale = text.trim_ascii().split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let scale = scale.min(DIGITS_MAX.into()) as u8;
        match number::decimal(text.as_bytes(), DIGITS_MAX, scale) {
            Ok(digits) if !text.contains(['e', 'E']) => Ok(Self::Exact { digits, scale }),
            _ => settle(number::float(text.as_bytes()), text).map(Self::Float),
        }
    }

    pub(super) fn float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Exact { digits, scale } => {
                format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN)
            }
        }
    }

    pub(super) fn integer(self) -> Result<i64, Stop> {
        match self {
            Self::Exact { digits, scale: 0 } => {
                digits.try_into().map_err(|_| fail(self, OUT_OF_RANGE))
            }
            _ => number::integer(self.to_string().as_bytes())
                .map_err(|misfit| fail(self, misfit.cause)),
        }
    }

    /// Both as digits of one scale, if both are exact. The inner `None` is an overflow.
    fn aligned(self, other: Self) -> Option<Option<(i128, i128, u8)>> {
        let (
            Self::Exact { digits: left, scale: left_scale },
            Self::Exact { digits: right, scale: right_scale },
        ) = (self, other)
        else {
            return None;
        };
        let scale = left_scale.max(right_scale);
        let rescale = |digits: i128, from: u8| digits.checked_mul(power_of_ten(scale - from)?);
        Some(
            rescale(left, left_scale)
                .zip(rescale(right, right_scale))
                .map(|(left, right)| (left, right, scale)),
        )
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        match self.aligned(other).flatten() {
            Some((left, right, _)) => left.cmp(&right),
            // Adding zero makes -0.0 equal to 0.0.
            None => (self.float() + 0.0).total_cmp(&(other.float() + 0.0)),
        }
    }
}

fn result<'a>(number: Option<Number>, of: Number) -> Cell<'a> {
    let is_finite = |number: &Number| !matches!(number, Number::Float(value) if !value.is_finite());
    number
        .filter(is_finite)
        .map(Value::Number)
        .ok_or_else(|| fail(of, "the result is out of range"))
}

/// For operators whose exact result has the scale of their aligned operands.
pub(super) fn additive<'a>(
    args: &Args<'_, 'a>,
    exact: fn(i128, i128) -> Option<i128>,
    float: fn(f64, f64) -> f64,
) -> Cell<'a> {
    let (left, right) = (args.number(0)?, args.number(1)?);
    let number = match left.aligned(right) {
        Some(aligned) => aligned.and_then(|(left, right, scale)| {
            Some(Number::Exact { digits: exact(left, right)?, scale })
        }),
        None => Some(Number::Float(float(left.float(), right.float()))),
    };
    result(number, left)
}

pub(super) fn multiply<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (left, right) = (args.number(0)?, args.number(1)?);
    let product = match (left, right) {
        (Number::Exact { digits, scale }, Number::Exact { digits: by, scale: by_scale })
            if scale + by_scale <= DIGITS_MAX =>
        {
            digits.checked_mul(by).map(|digits| Number::Exact { digits, scale: scale + by_scale })
        }
        _ => Some(Number::Float(left.float() * right.float())),
    };
    result(product, left)
}

/// Dividing by zero gives NULL, as in StarRocks.
fn divisor(args: &Args<'_, '_>) -> Result<Number, Stop> {
    match args.number(1)? {
        Number::Exact { digits: 0, .. } | Number::Float(0.0) => Err(Stop::Null),
        divisor => Ok(divisor),
    }
}

pub(super) fn divide<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (left, right) = (args.number(0)?, divisor(args)?);
    let exact = left.aligned(right).flatten().and_then(|(left, right, _)| {
        let mut shifted = (0..=DIGITS_MAX)
            .map_while(|scale| Some((left.checked_mul(power_of_ten(scale)?)?, scale)));
        let (dividend, scale) =
            shifted.find(|(dividend, _)| dividend.checked_rem(right) == Some(0))?;
        Some(Number::Exact { digits: dividend / right, scale })
    });
    result(exact.or_else(|| Some(Number::Float(left.float() / right.float()))), left)
}

pub(super) fn divide_whole<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let (left, right) = (args.number(0)?, divisor(args)?);
    let quotient = match left.aligned(right) {
        Some(aligned) => aligned.and_then(|(left, right, _)| {
            Some(Number::Exact { digits: left.checked_div(right)?, scale: 0 })
        }),
        None => Some(Number::Float((left.float() / right.float()).trunc())),
    };
    result(quotient, left)
}

pub(super) fn remainder<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    divisor(args)?;
    additive(args, i128::checked_rem, |left, right| left % right)
}

pub(super) fn absolute<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let number = args.number(0)?;
    let absolute = match number {
        Number::Exact { digits, scale } => {
            digits.checked_abs().map(|digits| Number::Exact { digits, scale })
        }
        Number::Float(value) => Some(Number::Float(value.abs())),
    };
    result(absolute, number)
}

pub(super) fn power<'a>(args: &Args<'_, 'a>) -> Cell<'a> {
    let base = args.number(0)?;
    result(Some(Number::Float(base.float().powf(args.number(1)?.float()))), base)
}

/// Rounds to the places in the second argument. `carry` says what to add to the digits kept,
/// given the rest that was cut off (with its sign) and the unit that it is a part of.
pub(super) fn round<'a>(args: &Args<'_, 'a>, carry: fn(i128, i128) -> i128) -> Cell<'a> {
    let places = if args.count() > 1 { args.integer(1)?.clamp(-30, 30) } else { 0 };
    let number = args.number(0)?;
    // A float is rounded as it prints: 2.675 is not taken for 2.67499….
    let exact = match number {
        Number::Float(value) if value.abs() < 1e-18 => Number::parse(&format!("{value:.37}"))?,
        Number::Float(value) => Number::parse(&value.to_string())?,
        exact => exact,
    };
    let Number::Exact { digits, scale } = exact else { return Ok(Value::Number(number)) };
    let Ok(cut @ 1..) = u8::try_from(i64::from(scale) - places) else {
        return Ok(Value::Number(exact));
    };
    let rounded = power_of_ten(cut).and_then(|unit| {
        let kept = digits / unit + carry(digits % unit, unit);
        let digits = kept.checked_mul(power_of_ten((-places).max(0) as u8)?)?;
        Some(Number::Exact { digits, scale: places.max(0) as u8 })
    });
    result(rounded, number)
}
