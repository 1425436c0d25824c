//! What all reports share, and their form as one page that needs no other file and no script.

pub const MIB: f64 = (1 << 20) as f64;

const STYLE: &str = "\
    :root { color-scheme: light dark; font-family: system-ui, sans-serif }
    body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
    pre { overflow-x: auto; padding: 1rem; background: #8881; font-size: .85rem }
    main { display: grid; gap: 0 3rem; grid-template-columns: repeat(auto-fill, minmax(min(32rem, 100%), 1fr)) }
    h2 { font-size: 1rem; margin: 1.5rem 0 .5rem }
    table { width: 100%; font-size: .85rem; font-variant-numeric: tabular-nums }
    th { width: 50%; text-align: left; font-weight: normal }
    td:last-child { width: 5rem; text-align: right }
    svg { display: block; width: 100%; height: 1rem; fill: #3274b5 }";

/// The result of a benchmark: text for a terminal, an object for a script, and plots for a page.
pub trait Report: std::fmt::Display + serde::Serialize {
    fn charts(&self) -> Vec<Chart>;

    fn page(&self) -> String {
        page(&self.to_string(), &self.charts())
    }
}

/// A whole number with its thousands marked.
pub fn grouped(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}

/// Bars from zero, on one linear scale.
pub struct Chart {
    title: String,
    bars: Vec<(String, f64)>,
}

impl Chart {
    pub fn new(title: impl ToString, bars: impl IntoIterator<Item = (impl ToString, f64)>) -> Self {
        let bars = bars.into_iter().map(|(label, value)| (label.to_string(), value)).collect();
        Self { title: title.to_string(), bars }
    }

    fn section(&self) -> String {
        let longest = self.bars.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
        let row = |(label, value): &(String, f64)| {
            let figure = if *value < 100.0 { format!("{value:.2}") } else { grouped(*value) };
            let bar = format!(r#"<rect width="{:.2}%" height="100%"/>"#, 100.0 * value / longest);
            format!("<tr><th>{}<td><svg aria-hidden=true>{bar}</svg><td>{figure}\n", escape(label))
        };
        let rows: String = self.bars.iter().map(row).collect();
        format!("<section><h2>{}</h2><table>\n{rows}</table></section>\n", escape(&self.title))
    }
}

fn page(text: &str, charts: &[Chart]) -> String {
    let (text, sections) = (escape(text), charts.iter().map(Chart::section).collect::<String>());
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
        <title>stowlog bench</title><style>{STYLE}</style>\n<h1>stowlog {} on this machine</h1>\n\
        <pre>{text}</pre>\n<main>\n{sections}</main></html>\n",
        env!("CARGO_PKG_VERSION")
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let page = page("/queue/<b>&", &[Chart::new("<b>", [("<b>", 0.0)])]);
        assert!(page.contains("/queue/&lt;b>&amp;") && !page.contains("<b>") && !page.contains("NaN"));
    }
}
