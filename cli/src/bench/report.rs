//! What the reports of all the benchmarks share.

use std::fmt::Display;

use serde::Serialize;

pub const MIB: f64 = (1 << 20) as f64;

/// The result of a benchmark: text for a terminal, an object for a script, and sections for a page.
pub trait Report: Display + Serialize {
    fn sections(&self) -> Vec<Section>;

    /// Why the figures should not be taken at their word.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Default)]
pub struct Section {
    pub title: &'static str,
    pub text: String,
    /// The main figures, each with what it measures.
    pub figures: Vec<(String, String)>,
    pub charts: Vec<Chart>,
}

/// Bars from zero, on one linear scale.
pub struct Chart {
    pub title: String,
    pub bars: Vec<(String, f64)>,
    /// The values are percentages of a limit, and the scale is fixed.
    pub is_share: bool,
}

impl Chart {
    pub fn new(title: impl ToString, bars: impl IntoIterator<Item = (impl ToString, f64)>) -> Self {
        let bars = bars.into_iter().map(|(label, value)| (label.to_string(), value)).collect();
        Self { title: title.to_string(), bars, is_share: false }
    }

    pub fn shares(title: impl ToString, ratios: impl IntoIterator<Item = (String, f64)>) -> Self {
        Self {
            is_share: true,
            ..Self::new(title, ratios.into_iter().map(|(label, ratio)| (label, 100.0 * ratio)))
        }
    }
}

/// A whole number with its thousands marked.
pub fn grouped(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}
