//! `stowlog replay`.

use indicatif::HumanCount;
use serde_json::json;

use crate::directory::{Directory, Name, Period, label, print_result};

/// Send again the consumed messages that a destination has retained
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  stowlog replay stowlog-data /queue/orders --since 6h --until 2h --into /queue/redo"
)]
pub struct Args {
    #[command(flatten)]
    directory: Directory,
    /// /queue/NAME or /topic/NAME, whose policy has retention
    #[arg(value_name = "DEST")]
    source: Name,
    /// Where to send them, which may be DEST itself. A queue is created if need be
    #[arg(long, value_name = "DEST")]
    into: Name,
    #[command(flatten)]
    period: Period,
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let (sent, store) = (args.period.bounds()?, args.directory.write()?);
    let source = args.source.find(&store)?;
    let target =
        if args.into.topic { args.into.find(&store)? } else { (*store.queue(&args.into.name)?).clone() };
    let count = source.replay(sent, &target)?;
    store.close()?;
    print_result(json, &json!({ "messages": count }), || {
        format!("Messages replayed into {}: {}.", label(target.name(), target.is_topic()), HumanCount(count))
    })
}
