//! The ways to run the tool: from its start, as a preparation, or on from a preparation.

use std::fs::File;
use std::time::Duration;
use std::{fs, io};

use ampoule_protocol::{
    Confinement, Exit, Frame, FromGuest, FromHost, Provisions, Start, Summary, VERSION,
};
use rustix::time::{ClockId, Timespec, clock_settime};

use crate::call_input::{self, CallInput};
use crate::files::SentFiles;
use crate::handover::{Answer, Handover};
use crate::memory_watch::{self, MemoryWatch};
use crate::relay::{Attention, Relay, Stop};
use crate::tool::{self, Tool};
use crate::work_areas::{self, INPUT, WorkAreas};
use crate::{ErrorContext, gvisor, sys};

/// A guest that has been told which tool to run, and how to confine it.
pub struct Guest<'a> {
    pub channel: &'a mut File,
    pub kernel_log: Option<File>,
    pub confinement: Confinement,
    pub provisions: Provisions,
    pub areas: WorkAreas,
}

/// What is kept while the tool runs.
struct Run {
    relay: Relay,
    memory_watch: Option<MemoryWatch>,
    sent_files: SentFiles,
    send_output_files: bool,
}

impl Guest<'_> {
    pub fn spawn_tool(&self, has_handover: bool) -> io::Result<Tool> {
        tool::spawn(&self.confinement, &self.provisions, has_handover).during("starting the tool")
    }

    /// Kills `old` and all that it started, and returns a new process that waits in `execve`.
    pub fn replace_tool(&self, old: Tool, has_handover: bool) -> io::Result<Tool> {
        tool::kill_everything()?;
        drop(old);
        self.spawn_tool(has_handover)
    }

    /// Kills every process, and empties the work areas.
    pub fn clear(&mut self) -> io::Result<()> {
        tool::kill_everything()?;
        self.areas.has_running_tool = false;
        self.areas.discard().and_then(|()| self.areas.mount())
    }

    /// Receives a call's input, and gives the guest that call's time and randomness.
    pub fn receive_call(&mut self, first_frame: Option<FromHost>) -> io::Result<CallInput> {
        let first_frame = first_frame.map_or_else(|| FromHost::read_from(self.channel), Ok)?;
        let call = call_input::receive(self.channel, first_frame, &self.areas)
            .during("receiving the input")?;
        // gVisor takes time and entropy from the host as it goes.
        if !gvisor::is_in_use() {
            set_time_and_entropy(&call.start).during("setting the time and entropy")?;
        }
        Ok(call)
    }

    /// Runs the tool from its start to its end, and sends its output.
    pub fn start_and_run(&mut self, mut tool: Tool, mut call: CallInput) -> io::Result<Summary> {
        let run = Run::begin(&mut call)?;
        start(&mut tool, &call)?;
        self.run_to_end(&mut tool, run)
    }

    /// Starts the tool, and stops it once it is ready for a call. Returns how it ended, if it did.
    pub fn prepare(&mut self, tool: &mut Tool, is_server: bool) -> io::Result<Option<Summary>> {
        let mut call = self.receive_call(None)?;
        let mut run = Run::begin(&mut call)?;
        start(tool, &call)?;
        let mut awaits_reply = tool.handover.is_some();
        let mut awaits_greeting = is_server;
        while awaits_reply || awaits_greeting {
            let attention =
                if awaits_reply { Attention::StreamsAndReply } else { Attention::Streams };
            match run.relay.run(self.channel, tool, attention)? {
                Stop::Exited(exit) => return self.finish(tool, run, exit).map(Some),
                Stop::Collect { .. } => awaits_greeting = false,
                Stop::Replied if tool.handover.as_mut().is_some_and(Handover::is_yes) => {
                    awaits_reply = false
                }
                // A tool that closes the pipe is about to end, and its exit tells more.
                Stop::Replied => tool.handover = None,
            }
        }
        run.memory_watch.map(MemoryWatch::finish);
        tool::stop_everything().during("stopping the prepared tool")?;
        if self.areas.is_input_writable && fs::read_dir(INPUT)?.next().is_some() {
            return Err(io::Error::other("it left a file in /input, where a call's own must go"));
        }
        self.areas.has_running_tool = true;
        // No call may get what the preparation printed.
        run.relay.drain(self.channel, tool).map(|()| None)
    }

    /// Lets the prepared tool make the call, or starts the tool afresh if that one declines.
    pub fn resume_and_run(
        &mut self,
        mut tool: Tool,
        mut call: CallInput,
        fixed_arguments: usize,
    ) -> io::Result<Summary> {
        let mut run = Run::begin(&mut call)?;
        let arguments = call.start.arguments.get(fixed_arguments..).unwrap_or_default();
        let offer =
            |handover: &mut Handover| handover.offer(call.has_stdin, &call.variables, arguments);
        let is_taken = match tool.handover.as_mut().map(offer) {
            Some(false) => false,
            None => {
                tool::continue_everything();
                true
            }
            // Until it replies, the tool gets no stdin and none of its output is sent, so that the
            // call can still start afresh.
            Some(true) => {
                tool::continue_everything();
                let stop = run.relay.run(self.channel, &mut tool, Attention::Reply)?;
                match tool.handover.as_mut().map(|handover| handover.answer_after(stop)) {
                    Some(Answer::Ended(exit)) => return self.finish(&mut tool, run, exit),
                    answer => answer == Some(Answer::Taken),
                }
            }
        };
        if !is_taken {
            FromGuest::Ready { version: VERSION }.write_to(self.channel)?;
            run.memory_watch.take().map(MemoryWatch::finish);
            tool::kill_everything()?;
            self.areas.empty_all_but_input().during("clearing up after the preparation")?;
            tool = self.replace_tool(tool, false)?;
            run.memory_watch = MemoryWatch::start().during("watching the memory")?;
            start(&mut tool, &call)?;
        }
        self.run_to_end(&mut tool, run)
    }

    fn run_to_end(&mut self, tool: &mut Tool, mut run: Run) -> io::Result<Summary> {
        loop {
            match run.relay.run(self.channel, tool, Attention::Streams)? {
                Stop::Exited(exit) => return self.finish(tool, run, exit),
                Stop::Collect { send_files } => {
                    run.sent_files.send_changed(self.channel, send_files)?;
                    FromGuest::Armed.write_to(self.channel)?;
                }
                Stop::Replied => {}
            }
        }
    }

    /// Ends what the tool has left running, and sends the rest of its output.
    fn finish(&mut self, tool: &mut Tool, mut run: Run, mut exit: Exit) -> io::Result<Summary> {
        let killed_stragglers = tool::kill_everything()?;
        run.relay.drain(self.channel, tool)?;
        let was_killed = run.memory_watch.is_some_and(MemoryWatch::finish);
        if exit != Exit::Status(0)
            && (was_killed || self.kernel_log.as_mut().is_some_and(memory_watch::ran_out_of_memory))
        {
            exit = Exit::OutOfMemory;
        }
        Ok(Summary {
            exit,
            killed_stragglers,
            tmp_full: self.areas.is_scratch_full()?,
            output_full: work_areas::is_full(work_areas::OUTPUT)?,
            unsent_files: (run.sent_files.send_changed(self.channel, run.send_output_files))
                .during("sending the output files")?,
        })
    }
}

impl Run {
    fn begin(call: &mut CallInput) -> io::Result<Self> {
        let mut relay = Relay::default();
        relay.proxy = std::mem::take(&mut call.proxy);
        Ok(Self {
            relay,
            memory_watch: MemoryWatch::start().during("watching the memory")?,
            sent_files: SentFiles::default(),
            send_output_files: call.start.send_output_files,
        })
    }
}

fn start(tool: &mut Tool, call: &CallInput) -> io::Result<()> {
    tool.start(&call.start.arguments, &call.variables, call.has_stdin)
        .during("passing the arguments")
}

/// Sets the clock and reseeds the kernel's generator, since many guests start from the same bytes.
/// It must come before `execve`, which draws the tool's addresses and its stack canary.
fn set_time_and_entropy(start: &Start) -> io::Result<()> {
    let now = Duration::from_nanos(start.unix_time_nanos);
    clock_settime(ClockId::Realtime, Timespec::try_from(now).map_err(io::Error::other)?)?;
    sys::reseed(&start.entropy)
}
