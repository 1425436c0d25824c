//! A store on a simulated machine, with segments small enough to be reused within a test.

use stowlog::{Cursor, Options, Store};
use stowlog_disk::Simulation;

pub struct Machine {
    pub simulation: Simulation,
    pub store: Store,
    options: Options,
}

impl Machine {
    /// The segments are 256 KiB, and the memory 4 MiB, unless `adjust` says otherwise.
    pub fn new(adjust: impl FnOnce(Options) -> Options) -> Self {
        let options = adjust(Options::new().memory(4 << 20).tune(|tuning| {
            (tuning.segment_bytes, tuning.checkpoint_bytes, tuning.index_reserve_bytes) =
                (256 << 10, 1 << 20, 256 << 10);
            tuning.transaction_bytes = 64 << 10;
        }));
        let simulation = Simulation::new(1);
        Self { store: options.open_on(simulation.disk(), simulation.runtime()).unwrap(), simulation, options }
    }

    /// Cuts the power, and opens the store again.
    pub fn crash(&mut self) {
        self.simulation.crash();
        self.store.close().ok();
        self.simulation.restart();
        self.store = self.options.open_on(self.simulation.disk(), self.simulation.runtime()).unwrap();
    }
}

/// The bodies of the messages, as text, in the order of delivery.
pub fn bodies(cursor: &Cursor) -> Vec<String> {
    cursor
        .browse()
        .map(|message| String::from_utf8_lossy(message.unwrap().body()).trim_end().into())
        .collect()
}
