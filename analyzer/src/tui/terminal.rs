//! Takes the terminal, and gives it back whatever happens: a quit, a panic, a signal or Ctrl-Z.

use std::io::{self, BufWriter, Stdout, stdout};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use crossterm::cursor::Show;
use crossterm::event::{self, DisableMouseCapture, Event};
use crossterm::execute;
use crossterm::style::Print;
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, c_int};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};
use signal_hook::iterator::Signals;

/// crossterm's own request also reports every move of the mouse, which would keep an idle view busy.
const CLICKS_AND_DRAGS: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";

pub enum Input {
    Event(io::Result<Event>),
    Signal(c_int),
    Painted(super::syntax::Block),
}

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    inputs: Receiver<Input>,
    sender: Sender<Input>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP])?;
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
        let (keys, inputs) = mpsc::channel();
        let screen = Self {
            terminal: Terminal::new(CrosstermBackend::new(BufWriter::new(stdout())))?,
            inputs,
            sender: keys.clone(),
        };
        take()?;
        let signalled = keys.clone();
        thread::Builder::new()
            .spawn(move || signals.forever().try_for_each(|signal| signalled.send(Input::Signal(signal))))?;
        thread::Builder::new().spawn(move || while keys.send(Input::Event(event::read())).is_ok() {})?;
        Ok(screen)
    }

    /// A way for other threads to wake the main loop.
    pub fn sender(&self) -> Sender<Input> {
        self.sender.clone()
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    /// Sleeps until there is input, then returns what is waiting.
    pub fn inputs(&self) -> Vec<Input> {
        self.inputs.recv().into_iter().chain(self.inputs.try_iter().take(256)).collect()
    }

    /// Lets a signal have its usual effect with the terminal in order, and carries on if that was a stop.
    pub fn obey(&mut self, signal: c_int) -> io::Result<()> {
        give_back();
        signal_hook::low_level::emulate_default_handler(signal)?;
        take()?;
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn take() -> io::Result<()> {
    enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, Print(CLICKS_AND_DRAGS))
}

/// There is nothing more to do if this fails: the terminal is gone.
fn give_back() {
    if crossterm::terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(stdout(), DisableMouseCapture, LeaveAlternateScreen, Show);
        let _ = disable_raw_mode();
    }
}
