//! A report as one page that needs no other file and no script.

use std::path::Path;
use std::time::SystemTime;

use super::report::{Chart, Report, Section, grouped};

/// A chart of shares ends here, so that 100% is in the same place in each and no outlier shrinks the rest.
const MAX_SHARE: f64 = 125.0;

/// Each term is defined if the report uses the word that follows it.
const TERMS: [(&str, &str, &str); 12] = [
    (
        "Durable, synced",
        "synced",
        "On the disk itself, so that it survives a power cut. Every write that is counted here was.",
    ),
    (
        "Written and allocated space",
        "allocated",
        "A file's blocks that have been written before, and ones that have only been reserved. The second costs the file system more.",
    ),
    (
        "Limit",
        "%",
        "What the disk did with no store in the way, in the same run: its durable bandwidth for sends in flight, its read bandwidth for a drain, and one synced write at a time for each blocking writer. Only the bytes of bodies count towards stowlog's share, and with small messages the CPU is the limit long before the disk is.",
    ),
    (
        "Blocking",
        "blocking",
        "Each writer waits until its message is durable before it sends the next. Writers that wait at the same time share one sync.",
    ),
    (
        "In flight",
        "in flight",
        "\"1 x 256\" is one writer that sends on while up to 256 of its messages are unconfirmed.",
    ),
    (
        "Batches",
        "batches",
        "Many messages are sent, received or acknowledged in one call. What is in flight, and what is timed, is then a batch.",
    ),
    ("Consumed", "consumed", "A consumer receives and acknowledges each message while the sending goes on."),
    (
        "Drained from a cold cache",
        "drained",
        "A backlog is received and acknowledged after the store is reopened, so all of it is read from the disk.",
    ),
    ("p50, p99, p99.9", "p99", "The time within which half, 99% and 99.9% of the writes were confirmed."),
    ("CPU", "CPU", "The processor time of the whole process, load generator included, for each message."),
    (
        "io_uring, thread pool",
        "disk:",
        "The two ways in which stowlog can do I/O. It uses io_uring where the kernel allows that.",
    ),
    ("Direct I/O", "direct", "Reads and writes bypass the kernel's page cache."),
];

pub fn render(report: &impl Report, directory: &Path) -> String {
    let (text, style) = (report.to_string(), include_str!("page.css"));
    let (version, date) =
        (env!("CARGO_PKG_VERSION"), humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
    let (date, directory) =
        (format!("{} at {} UTC", &date[..10], &date[11..16]), escape(&directory.to_string_lossy()));
    let warnings = join(&report.warnings(), |warning| {
        format!("<p class=warning><b>Warning:</b> {}.</p>", escape(warning))
    });
    let sections = join(&report.sections(), section);
    let used = TERMS.iter().filter(|(_, word, _)| text.contains(word));
    let terms = join(used, |(term, _, meaning)| format!("<dt>{term}<dd>{meaning}"));
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
        <title>stowlog bench, {date}</title><style>{style}</style>\n<h1>stowlog {version} on this machine</h1>\n\
        <p class=quiet>Measured on {date}, in <code>{directory}</code></p>\n{warnings}{sections}\
        <h2>Terms</h2><dl>{terms}</dl>\n<details><summary>All the figures</summary><pre>{}</pre></details></html>\n",
        escape(&text)
    )
}

fn section(Section { title, text, figures, charts }: &Section) -> String {
    let figures = join(figures, |(value, what)| {
        format!("<figure><b>{}</b><figcaption>{}</figcaption></figure>", escape(value), escape(what))
    });
    let (text, charts) = (escape(text), join(charts, chart));
    format!("<h2>{title}</h2><p>{text}</p><div class=figures>{figures}</div><div class=charts>{charts}</div>")
}

fn chart(Chart { title, bars, is_share }: &Chart) -> String {
    let longest = bars.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);
    let (end, limit) = (if *is_share { MAX_SHARE } else { longest }, 100.0 * 100.0 / MAX_SHARE);
    let (mark, axis) = match is_share {
        true => (
            format!("<line x1={limit}% x2={limit}% y2=100% />"),
            format!("<tr><th><td><svg><text x={limit}% y=16>100%</text></svg><td>"),
        ),
        false => Default::default(),
    };
    let rows = join(bars, |(label, value)| {
        let figure = match *value {
            value if *is_share => format!("{value:.0}%"),
            value if value < 100.0 => format!("{value:.2}"),
            value => grouped(value),
        };
        let bar = format!("<rect y=20% height=60% width={:.2}% />", 100.0 * value.min(end) / end);
        format!("<tr><th>{}<td><svg aria-hidden=true>{bar}{mark}</svg><td>{figure}", escape(label))
    });
    format!("<section><h3>{}</h3><table>\n{rows}{axis}</table></section>", escape(title))
}

fn join<T>(items: impl IntoIterator<Item = T>, markup: impl Fn(T) -> String) -> String {
    items.into_iter().map(|item| markup(item) + "\n").collect()
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let (text, charts) = ("/queue/<i>&".to_owned(), vec![Chart::new("<i>", [("<i>", 0.0)])]);
        let markup =
            section(&Section { title: "", figures: vec![(text.clone(), text.clone())], text, charts });
        assert!(markup.contains("/queue/&lt;i>&amp;") && !markup.contains("<i>") && !markup.contains("NaN"));
    }

    #[test]
    fn an_outlier_does_not_set_the_scale_of_shares() {
        let markup = chart(&Chart::shares("", [("all".into(), 1.0), ("outlier".into(), 9.6)]));
        assert!(
            markup.contains("width=80.00% /><line x1=80%") && markup.contains("width=100.00%"),
            "{markup}"
        );
    }
}
