//! The types that a key's value can have, and the ways in which a user may write each.

use std::fmt::Display;
use std::panic::RefUnwindSafe;
use std::path::PathBuf;

use serde::Serializer;
use serde_json::Value;

use super::diagnostic::Diagnostic;
use crate::coding::Fec;
use crate::support::text::is_same_name;
use crate::transaction::{DataType, Engine, Op, Operator};
use crate::units::{BitRate, Bytes, Millimetres, Picos, Quantity};

/// A Rust type that a key can have. An enum becomes one through [`choices!`](crate::choices).
pub trait KeyValue: Clone + Sync + RefUnwindSafe + 'static {
    /// The type of the ends of a range: a number's own type, or that of a list's items. Other types have no range, and
    /// name `u8` here.
    type Bound: KeyValue + PartialOrd + Display;

    const TYPE: ValueType;

    /// Reads a value that [`ValueType::accept`] or [`to_value`](Self::to_value) has returned.
    fn from_value(value: &Value) -> Option<Self>;

    /// Returns the value as a result prints it.
    fn to_value(&self) -> Value;

    /// Returns the numbers in this value that a range applies to.
    fn numbers(&self) -> Vec<Self::Bound> {
        Vec::new()
    }
}

/// An enum whose variants have names in a scenario. [`choices!`](crate::choices) implements it.
pub trait Choice: Copy + 'static {
    /// The variants that a user can choose.
    const ALL: &'static [Self];

    /// Returns the name of the variant in a scenario.
    fn name(self) -> &'static str;

    /// Writes that name, for a field of a result that has `#[serde(serialize_with = "Choice::serialize_name")]`.
    fn serialize_name<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Lets an enum be the type of a key, by naming each of its variants. A user cannot choose those after a semicolon.
///
/// ```text
/// choices!(Medium { Copper = "copper", Optical = "optical", LinearOptical = "linear-optical" });
/// ```
#[macro_export]
macro_rules! choices {
    ($type:ty { $($variant:ident = $name:literal),+ $(,)? $(; $($internal:ident = $internal_name:literal),+)? }) => {
        impl $crate::config::Choice for $type {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                    $($(Self::$internal => $internal_name,)+)?
                }
            }
        }

        impl $crate::config::KeyValue for $type {
            type Bound = u8;
            const TYPE: $crate::config::ValueType = $crate::config::ValueType::Choice(&[$($name),+]);

            fn from_value(value: &$crate::config::Value) -> Option<Self> {
                match value.as_str()? {
                    $($name => Some(Self::$variant),)+
                    _ => None,
                }
            }

            fn to_value(&self) -> $crate::config::Value {
                $crate::config::Choice::name(*self).into()
            }
        }
    };
}

/// A set of nodes as the user wrote it, such as `0-3 8`. A bare number or a list of numbers is turned into such text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeList(pub String);

/// The type of a key, as a user sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean,
    /// A whole number from zero to `max`.
    Integer {
        max: u64,
    },
    Number,
    Quantity(Quantity),
    Text,
    /// The path of a file, or of a trace's folder or prefix.
    Path,
    NodeList,
    /// One of these names.
    Choice(&'static [&'static str]),
    List {
        item: &'static ValueType,
        /// The number of items, if it is fixed.
        len: Option<usize>,
    },
}

impl ValueType {
    /// Checks that a user's value has this type, and returns it in the form that [`KeyValue::from_value`] reads.
    ///
    /// A name may be in any letter case, and a count may be in quotes or end in `k` or `M`. A quantity stays as it was
    /// written. `example` is a valid value, for the remedy.
    pub fn accept(&self, value: &Value, example: Option<&str>) -> Result<Value, Diagnostic> {
        let wrong_type = || Diagnostic::new(format!("it cannot be {value}"), format!("give {}", self.wanted(example)));
        match (*self, value) {
            (Self::Boolean, Value::Bool(_)) | (Self::Text | Self::Path, Value::String(_)) => Ok(value.clone()),
            (Self::Integer { max }, _) => {
                let is_whole = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
                let number = lenient_number(value).filter(is_whole).ok_or_else(wrong_type)?;
                // A float from 10^15 on may have lost digits.
                let exact = value.as_u64().or((number < 1e15).then_some(number as u64));
                // The key's own range is narrower than its type's, so naming the type's would mislead.
                let too_large = || Diagnostic::new(format!("{value} is far out of range"), "choose a smaller number");
                exact.filter(|&number| number <= max).map(Value::from).ok_or_else(too_large)
            }
            (Self::Number, _) => lenient_number(value).map(|_| value.clone()).ok_or_else(wrong_type),
            (Self::Quantity(quantity), _) => {
                quantity.parse(&quantity_text(value).ok_or_else(wrong_type)?).map_err(|message| {
                    let (cause, remedy) = message.rsplit_once("; ").unwrap_or((&message, ""));
                    Diagnostic::new(cause, remedy)
                })?;
                Ok(value.clone())
            }
            (Self::NodeList, _) => Ok(node_list_text(value).into()),
            (Self::Choice(names), _) => Self::accept_choice(names, value),
            (Self::List { item, len }, Value::Array(items)) if len.is_none_or(|len| len == items.len()) => {
                items.iter().map(|value| item.accept(value, None)).collect()
            }
            _ => Err(wrong_type()),
        }
    }

    /// Returns the one of `names` that `value` spells, in any letter case and with or without `-` and `_`.
    pub fn accept_choice(names: &[&str], value: &Value) -> Result<Value, Diagnostic> {
        if let Some(name) = names.iter().find(|name| value.as_str().is_some_and(|text| is_same_name(name, text))) {
            return Ok((*name).into());
        }
        let separator = if names.len() == 2 { "` or `" } else { "`, `" };
        Err(Diagnostic::new(
            format!("{value} is not one of its choices"),
            format!("choose `{}`", names.join(separator)),
        ))
    }

    /// Completes the remedy "give ...".
    fn wanted(&self, example: Option<&str>) -> String {
        match self {
            Self::Boolean => "true or false".into(),
            Self::Integer { .. } => "a whole number that is not negative".into(),
            Self::Number => "a number".into(),
            Self::Quantity(quantity) => format!("a quantity like {}", quantity.example()),
            Self::Text | Self::NodeList | Self::Choice(_) => "a name or text, in quotes".into(),
            Self::Path => "a path in quotes".into(),
            Self::List { len: None, .. } => format!("a list, such as {}", example.unwrap_or("[0, 1]")),
            Self::List { len: Some(len), .. } => format!("a list of {len}, such as {}", example.unwrap_or("[1, 1]")),
        }
    }
}

/// Reads a number, which may be in quotes and may end in `k` or `M` for thousands or millions. JSON has no `nan` or
/// `inf`, so those are always text here, and a key's range refuses them.
fn lenient_number(value: &Value) -> Option<f64> {
    let Value::String(text) = value else { return value.as_f64() };
    let suffixes = [("k", "e3"), ("K", "e3"), ("M", "e6"), ("", "")];
    let parse = |(suffix, exponent)| format!("{}{exponent}", text.trim().strip_suffix(suffix)?.trim_end()).parse().ok();
    suffixes.into_iter().find_map(parse)
}

/// Reads a bare number as text too, so that it gets the message about a missing unit.
fn quantity_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn node_list_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(node_list_text).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

/// Implements [`KeyValue`] for a type that has a range, from the two conversions.
macro_rules! number {
    ($type:ty, $value_type:expr, $from_value:expr, $to_value:expr) => {
        impl KeyValue for $type {
            type Bound = Self;
            const TYPE: ValueType = $value_type;

            fn from_value(value: &Value) -> Option<Self> {
                $from_value(value)
            }

            fn to_value(&self) -> Value {
                $to_value(*self)
            }

            fn numbers(&self) -> Vec<Self> {
                vec![*self]
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        number!(
            $type,
            ValueType::Integer { max: <$type>::MAX as u64 },
            |value: &Value| value.as_u64()?.try_into().ok(),
            Value::from
        );
    )*};
}

macro_rules! quantities {
    ($($type:ident: $quantity:ident),*) => {$(
        number!(
            $type,
            ValueType::Quantity(Quantity::$quantity),
            |value| Quantity::$quantity.parse(&quantity_text(value)?).ok().map($type),
            |quantity: $type| Value::from(quantity.to_string())
        );
    )*};
}

integers!(u8, u16, u32, u64, usize);
quantities!(Picos: Time, Bytes: Size, BitRate: Rate, Millimetres: Length);
number!(f64, ValueType::Number, lenient_number, Value::from);

impl KeyValue for bool {
    type Bound = u8;
    const TYPE: ValueType = ValueType::Boolean;

    fn from_value(value: &Value) -> Option<Self> {
        value.as_bool()
    }

    fn to_value(&self) -> Value {
        (*self).into()
    }
}

impl KeyValue for String {
    type Bound = u8;
    const TYPE: ValueType = ValueType::Text;

    fn from_value(value: &Value) -> Option<Self> {
        value.as_str().map(Into::into)
    }

    fn to_value(&self) -> Value {
        self.as_str().into()
    }
}

impl KeyValue for PathBuf {
    type Bound = u8;
    const TYPE: ValueType = ValueType::Path;

    fn from_value(value: &Value) -> Option<Self> {
        value.as_str().map(Into::into)
    }

    fn to_value(&self) -> Value {
        self.display().to_string().into()
    }
}

impl KeyValue for NodeList {
    type Bound = u8;
    const TYPE: ValueType = ValueType::NodeList;

    fn from_value(value: &Value) -> Option<Self> {
        value.as_str().map(|text| Self(text.into()))
    }

    fn to_value(&self) -> Value {
        self.0.as_str().into()
    }
}

impl<T: KeyValue> KeyValue for Vec<T> {
    type Bound = T::Bound;
    const TYPE: ValueType = ValueType::List { item: &T::TYPE, len: None };

    fn from_value(value: &Value) -> Option<Self> {
        value.as_array()?.iter().map(T::from_value).collect()
    }

    fn to_value(&self) -> Value {
        self.iter().map(T::to_value).collect()
    }

    fn numbers(&self) -> Vec<T::Bound> {
        self.iter().flat_map(T::numbers).collect()
    }
}

impl<T: KeyValue, const N: usize> KeyValue for [T; N] {
    type Bound = T::Bound;
    const TYPE: ValueType = ValueType::List { item: &T::TYPE, len: Some(N) };

    fn from_value(value: &Value) -> Option<Self> {
        Vec::from_value(value)?.try_into().ok()
    }

    fn to_value(&self) -> Value {
        self.iter().map(T::to_value).collect()
    }

    fn numbers(&self) -> Vec<T::Bound> {
        self.iter().flat_map(T::numbers).collect()
    }
}

crate::choices!(Fec { Rs544 = "rs544", Rs272 = "rs272", None = "none"; Pcie = "pcie" });

crate::choices!(Engine { Cores = "cores", Copy = "copy", Control = "control", Management = "management" });

crate::choices!(DataType {
    Fp32 = "fp32",
    Bf16 = "bf16",
    Fp16 = "fp16",
    Int8 = "int8",
    Int32 = "int32",
    Int64 = "int64",
});

crate::choices!(Op {
    Write = "write",
    Atomic = "atomic",
    AtomicNoReturn = "atomic-no-return",
    Message = "message",
    WriteImmediate = "write-immediate",
    Read = "read";
    Flush = "flush",
    Fence = "fence",
    Quiet = "quiet"
});

crate::choices!(Operator {
    Add = "add",
    Swap = "swap",
    CompareSwap = "compare-swap",
    And = "and",
    Or = "or",
    Xor = "xor",
    Min = "min",
    Max = "max",
    MinUnsigned = "min-unsigned",
    MaxUnsigned = "max-unsigned";
    Masked = "masked"
});
