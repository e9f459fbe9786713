//! A connection that is given up if its client will not read. hyper times only what it reads itself.

use std::io;
use std::io::IoSlice;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

use super::limits::TRANSFER_TIME;
use super::listener::Stream;

pub struct WriteTimeout {
    stream: Box<dyn Stream>,
    /// Runs from the first write that had to wait, until all is flushed.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl WriteTimeout {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, deadline: None }
    }
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, buffer)
    }
}

impl AsyncWrite for WriteTimeout {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let done @ Poll::Ready(_) = Pin::new(&mut self.stream).poll_write_vectored(task, parts) {
            return done;
        }
        ready!(
            self.deadline.get_or_insert_with(|| Box::pin(sleep(TRANSFER_TIME))).as_mut().poll(task)
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    /// Or hyper would copy each response, and so let go of its place in the queue.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.deadline = None;
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
