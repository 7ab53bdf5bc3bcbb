//! The writer for `tracing_subscriber`.

extern crate common;

use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ringpool::logging::{LogWriter, non_blocking};
use ringpool::policy::{Block, Policy};
use ringpool::{Batch, Builder, Loss, Pool};
use tracing::{Dispatch, Level, info};
use tracing_subscriber::fmt::MakeWriter;

use crate::common::{Log, PATIENCE, alone, wait_until};

mod http;

/// A subscriber that writes the message of every event, and nothing else.
fn bare<P: Policy<String>>(writer: &LogWriter<String, P>) -> Dispatch {
    let format = tracing_subscriber::fmt().without_time().with_target(false);
    let format = format.with_level(false).with_writer(writer.clone());
    format.with_max_level(Level::TRACE).finish().into()
}

/// A pool and a writer, with the lines that the sink got and those that were diverted.
struct Rig<P> {
    pool: Pool<String, P>,
    writer: LogWriter<String, P>,
    sent: Log<String>,
    diverted: Log<String>,
}

impl<P: Policy<String>> Rig<P> {
    /// Installs the writer for the whole process. The sink calls `in_sink` first.
    fn install(builder: Builder<String, P>, in_sink: fn()) -> Self {
        let (sent, diverted) = (Log::new(), Log::new());
        let (to_sent, to_diverted) = (sent.clone(), diverted.clone());
        let pool = builder.build_batched(Batch::new(8), move |_| {
            let sent = to_sent.clone();
            move |lines: &[String]| {
                in_sink();
                lines.iter().for_each(|line| sent.push(line.clone()));
                Ok(())
            }
        });
        let pool = pool.unwrap();
        let writer = LogWriter::new(&pool).divert_to(move |line| to_diverted.push(line.clone()));
        tracing::dispatcher::set_global_default(bare(&writer)).unwrap();
        Self {
            pool,
            writer,
            sent,
            diverted,
        }
    }
}

#[test]
fn each_threads_lines_arrive_whole_and_in_order() {
    alone(|| {
        let rig = Rig::install(Pool::single("log", 4).policy(Block::up_to(PATIENCE)), || ());
        thread::scope(|scope| {
            for name in ["a", "b", "c"] {
                scope.spawn(move || (0..500).for_each(|n| info!("{name} {n}")));
            }
        });
        assert!(rig.pool.flush(PATIENCE));
        for name in ["a", "b", "c"] {
            let own = rig
                .sent
                .items()
                .into_iter()
                .filter(|line| line.starts_with(name));
            assert!(own.eq((0..500).map(|n| format!("{name} {n}\n"))));
        }
    });
}

#[test]
fn a_sink_that_logs_neither_feeds_nor_blocks_itself() {
    alone(|| {
        let builder = Pool::single("log", 1).policy(Block::up_to(Duration::MAX));
        let rig = Rig::install(builder, || (0..3).for_each(|_| info!("sending")));
        info!("one");
        assert!(rig.pool.flush(PATIENCE));
        assert_eq!(rig.sent.items(), ["one\n"]);
        assert_eq!(rig.diverted.items(), ["sending\n"; 3]);
        assert_eq!((rig.pool.stats().submitted, rig.writer.diverted()), (1, 3));
    });
}

#[test]
fn a_line_that_finds_the_pool_full_is_a_loss_and_its_hook_may_log() {
    alone(|| {
        let builder = Pool::single("log", 2)
            .on_loss(|line: String, why: Loss| info!("{why}: {}", line.trim_end()));
        let rig = Rig::install(builder, || ());
        rig.pool.pause();
        (1..=4).for_each(|n| info!("{n}"));
        let stats = rig.pool.stats();
        assert_eq!((stats.accepted, stats.discarded, stats.rejected), (2, 2, 0));

        // This hook runs outside any submit, and the queue has room for what it logs.
        assert_eq!(rig.pool.remote().drain(), 2);
        let told = [
            "discarded: 3\n",
            "discarded: 4\n",
            "drained: 1\n",
            "drained: 2\n",
        ];
        assert_eq!(rig.diverted.items(), told);
        assert_eq!(rig.pool.stats().submitted, 4);
    });
}

#[test]
fn a_line_that_the_pool_can_never_take_is_diverted() {
    alone(|| {
        let rig = Rig::install(Pool::single("log", 8).max_bytes(8, String::len), || ());
        info!("far too long");
        rig.pool.shutdown();
        info!("late");
        assert_eq!(rig.diverted.items(), ["far too long\n", "late\n"]);
        assert_eq!((rig.pool.stats().rejected, rig.writer.diverted()), (2, 2));
    });
}

#[test]
fn a_diverting_hook_that_logs_does_not_recurse() {
    alone(|| {
        let (writer, pool) = non_blocking(io::sink()).unwrap();
        let writer = writer.divert_to(|_| info!("again"));
        tracing::dispatcher::set_global_default(bare(&writer)).unwrap();
        drop(pool);
        info!("late");
        assert_eq!(writer.diverted(), 2);
    });
}

#[test]
fn a_thread_that_works_for_a_sink_is_diverted_alone() {
    alone(|| {
        let rig = Rig::install(Pool::single("log", 8), || {
            let helper = thread::spawn(|| {
                ringpool::logging::divert_this_thread();
                (0..2).for_each(|_| info!("helping"));
            });
            helper.join().unwrap();
        });
        info!("one");
        assert!(rig.pool.flush(PATIENCE));
        assert_eq!(rig.diverted.items(), ["helping\n"; 2]);
        assert_eq!(rig.pool.stats().submitted, 1);
    });
}

#[test]
#[cfg(feature = "spill")]
fn a_dead_letter_hook_that_logs_makes_no_more_dead_letters() {
    use ringpool::spill::{RedbStore, Spill};

    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let store = RedbStore::open(folder.path().join("spill")).unwrap();
        let spill = Spill::keyless(store)
            .max_attempts(1)
            .on_dead_letter(|_| info!("dead"));
        let rig = Rig::install(Pool::single("log", 8).policy(spill), || panic!("bad"));
        info!("one");
        wait_until("the hook has logged", || rig.diverted.len() > 0);
        assert_eq!(rig.diverted.items(), ["dead\n"]);
        assert_eq!(rig.pool.stats().submitted, 1);
    });
}

#[test]
#[cfg(feature = "spill")]
fn a_burst_waits_for_a_spills_disk_but_only_once_for_its_quota() {
    use ringpool::spill::{RedbStore, Spill};

    alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let store = RedbStore::open(folder.path().join("spill")).unwrap();
        let spill = Spill::keyless(store).staging(16).quota(20_000);
        let builder = Pool::single("log", 8).start_paused(true);
        let rig = Rig::install(builder.policy(spill), || ());
        (0..200).for_each(|n| info!("{n}"));
        assert_eq!(rig.pool.stats().discarded, 0);
        // A wait for each of these would take hours.
        (0..10_000).for_each(|n| info!("{n}"));
        assert!(rig.pool.stats().discarded > 9_000);
    });
}

#[test]
fn an_event_of_several_writes_is_one_task() {
    let pool = Pool::single("log", 8)
        .build_with(|_| drop::<Vec<u8>>)
        .unwrap();
    pool.pause();
    let writer = LogWriter::new(&pool);
    drop(writer.make_writer());
    let mut line = writer.make_writer();
    for part in [&b"caf\xc3"[..], b"\xa9 \xff", b"\n"] {
        line.write_all(part).unwrap();
    }
    drop(line);
    assert_eq!(pool.drain(), ["café \u{fffd}\n".as_bytes()]);
}

/// Takes three bytes at a time, and fails once at each of some lengths.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<(Vec<u8>, Faults)>>);

/// The latest comes first.
type Faults = Vec<(usize, ErrorKind)>;

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.0.lock().unwrap().0.write(&bytes[..bytes.len().min(3)])
    }

    fn flush(&mut self) -> io::Result<()> {
        let (text, faults) = &mut *self.0.lock().unwrap();
        let fault = faults.pop_if(|(length, _)| text.len() >= *length);
        fault.map_or(Ok(()), |(_, kind)| Err(kind.into()))
    }
}

#[test]
fn a_stream_that_fails_in_a_line_or_a_flush_gets_each_byte_once() {
    let (disk, expected) = (Disk::default(), "first\nsecond\nthird\n");
    disk.0.lock().unwrap().1 = vec![
        (expected.len(), ErrorKind::StorageFull),
        (9, ErrorKind::StorageFull),
        (3, ErrorKind::Interrupted),
    ];
    let (writer, pool) = non_blocking(disk.clone()).unwrap();
    tracing::dispatcher::with_default(&bare(&writer), || {
        expected.lines().for_each(|line| info!("{line}"));
    });
    let remote = pool.remote();
    drop(pool);
    assert_eq!(*disk.0.lock().unwrap(), (expected.into(), Vec::new()));
    assert_eq!(remote.stats().completed, 3);
}

#[test]
fn a_closed_pipe_does_not_hold_up_the_programs_end() {
    let (reader, pipe) = io::pipe().unwrap();
    drop(reader);
    let (writer, pool) = non_blocking(pipe).unwrap();
    tracing::dispatcher::with_default(&bare(&writer), || info!("unread"));
    wait_until("the line is given up", || {
        let stats = pool.stats();
        stats.queued + stats.running == 0
    });
    assert_eq!((pool.stats().accepted, pool.stats().completed), (1, 0));
}
