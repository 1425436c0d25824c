//! SQL's three-valued logic. Text becomes a number or a truth value when it is used as one.

use std::cmp::Ordering;

use super::parse::{Expression, Field, Operator};

/// Longer text is neither a number nor a truth value, so that no term has to read all of a large header.
const MAX_CONVERTED_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(&'a str),
}

impl Value<'_> {
    pub fn truth(self) -> Option<bool> {
        match self {
            Value::Boolean(truth) => Some(truth),
            Value::Text(text) if text.len() <= MAX_CONVERTED_BYTES => crate::parse_flag(text),
            _ => None,
        }
    }

    fn integer(self) -> Option<i64> {
        match self {
            Value::Integer(number) => Some(number),
            Value::Text(text) if text.len() <= MAX_CONVERTED_BYTES => text.trim().parse().ok(),
            _ => None,
        }
    }

    fn float(self) -> Option<f64> {
        match self {
            Value::Integer(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            Value::Text(text) if text.len() <= MAX_CONVERTED_BYTES => text.trim().parse().ok(),
            _ => None,
        }
    }

    fn equals(self, other: Self) -> Option<bool> {
        match (self, other) {
            (Value::Text(a), Value::Text(b)) => Some(a == b),
            (Value::Boolean(_), _) | (_, Value::Boolean(_)) => Some(self.truth()? == other.truth()?),
            _ => self.order(other).map(Ordering::is_eq),
        }
    }

    fn order(self, other: Self) -> Option<Ordering> {
        let exact = || Some(self.integer()?.cmp(&other.integer()?));
        exact().or_else(|| self.float()?.partial_cmp(&other.float()?)).or_else(|| match (self, other) {
            (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
            _ => None,
        })
    }

    /// Whole numbers stay exact until they overflow or are divided.
    fn apply(self, operator: Operator, other: Self) -> Self {
        let exact = self.integer().zip(other.integer()).and_then(|(a, b)| match operator {
            Operator::Add => a.checked_add(b),
            Operator::Subtract => a.checked_sub(b),
            Operator::Multiply => a.checked_mul(b),
            Operator::Divide => None,
            Operator::Remainder => a.checked_rem(b),
        });
        let rounded = || {
            let result = self.float().zip(other.float()).map(|(a, b)| match operator {
                Operator::Add => a + b,
                Operator::Subtract => a - b,
                Operator::Multiply => a * b,
                Operator::Divide => a / b,
                Operator::Remainder => a % b,
            });
            result.filter(|number| number.is_finite()).map_or(Value::Null, Value::Float)
        };
        exact.map_or_else(rounded, Value::Integer)
    }
}

impl Expression {
    pub fn evaluate<'a>(&'a self, lookup: &impl Fn(&Field) -> Value<'a>) -> Value<'a> {
        let value = |expression: &'a Expression| expression.evaluate(lookup);
        let truth = match self {
            Expression::Null => None,
            Expression::Boolean(truth) => Some(*truth),
            Expression::Integer(number) => return Value::Integer(*number),
            Expression::Float(number) => return Value::Float(*number),
            Expression::Text(text) => return Value::Text(text),
            Expression::Field(field) => return lookup(field),
            Expression::Arithmetic(first, rest) => {
                return rest
                    .iter()
                    .fold(value(first), |sum, (operator, next)| sum.apply(*operator, value(next)));
            }
            Expression::Equal(sides) => value(&sides[0]).equals(value(&sides[1])),
            Expression::Order(sides, holds) => value(&sides[0]).order(value(&sides[1])).map(holds),
            Expression::Between(parts) => {
                let [tested, low, high] = parts.each_ref().map(value);
                let bounds =
                    [tested.order(low).map(Ordering::is_ge), tested.order(high).map(Ordering::is_le)];
                decided_by(false, bounds.into_iter())
            }
            Expression::In(tested, items) => {
                let tested = value(tested);
                decided_by(true, items.iter().map(|item| tested.equals(value(item))))
            }
            Expression::Like(tested, pattern) => match value(tested) {
                Value::Text(text) => Some(pattern.matches(text)),
                _ => None,
            },
            Expression::IsNull(tested) => Some(matches!(value(tested), Value::Null)),
            Expression::Not(inner) => value(inner).truth().map(|truth| !truth),
            Expression::And(parts) => decided_by(false, parts.iter().map(|part| value(part).truth())),
            Expression::Or(parts) => decided_by(true, parts.iter().map(|part| value(part).truth())),
        };
        truth.map_or(Value::Null, Value::Boolean)
    }
}

/// One true part decides an OR, and one false part an AND. Failing that, one unknown part does.
fn decided_by(decisive: bool, parts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for part in parts {
        match part {
            Some(truth) if truth == decisive => return part,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
