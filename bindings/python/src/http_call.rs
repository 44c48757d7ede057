//! One call of an HTTP client: what it costs, what its answer says, and when its work has ended.

use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri, header};
use pyo3::{exceptions::PyValueError, prelude::*, pybacked::PyBackedBytes};
use tidegate::{Abandon, Signal};
use tidegate_http::{Pace, Pause, Pauses, StillRunning, Wire, signal_of_head};
use tidegate_llm::{Account, Endpoint, Meter, ModelCall, Recognition};

use crate::{
    gate::Gate, options::Options, permit::Permit, rejected::Rejection, waiter::Joined,
    wakes::delivering,
};

/// OpenAI's last event. Its client closes the stream there, without reading on to the end.
const LAST_EVENT: &[u8] = b"[DONE]";

type Headers = Vec<(PyBackedBytes, PyBackedBytes)>;

fn header_map(headers: &Headers) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) =
            (HeaderName::from_bytes(name), HeaderValue::from_bytes(value))
        {
            // Only tens of thousands of headers fail to fit.
            let _ = map.try_append(name, value);
        }
    }
    map
}

/// A response's status, headers and body.
type Answer = (u16, Vec<(Vec<u8>, Vec<u8>)>, Vec<u8>);

/// A rejection in the form that the client of this request reads.
#[pyfunction]
pub fn rejection_response(rejection: &Rejection, path: &str, headers: Headers) -> Answer {
    let wire = Wire::for_request(&path.parse::<Uri>().unwrap_or_default(), &header_map(&headers));
    let (head, body) = wire.rejection(&rejection.0).into_parts();
    let headers = head.headers.iter().map(|(k, v)| (k.as_str().into(), v.as_bytes().into()));
    (head.status.as_u16(), headers.collect(), body.into())
}

/// Says how a handler's call went, from the status that it answered with.
#[pyfunction]
pub fn report_status(permit: &Permit, status: u16) {
    if let Ok(head) = Response::builder().status(status).body(()) {
        permit.note_signal(signal_of_head(&head));
    }
}

#[pyclass(module = "tidegate._native")]
pub struct HttpCall {
    gate: Py<Gate>,
    model: Option<ModelCall>,
    meter: Option<Meter>,
    is_get: bool,
    /// What the answer's head said, once it has come.
    signal: Option<Signal>,
    /// Whether the server is known to have made the whole answer.
    is_made: bool,
    pace: Pace,
}

#[pymethods]
impl HttpCall {
    /// `body` is None if it is not in memory.
    #[new]
    fn new(
        gate: Py<Gate>,
        method: &str,
        authority: &str,
        path: &str,
        headers: Headers,
        body: Option<&[u8]>,
    ) -> PyResult<Self> {
        let (method, headers) =
            (method.parse::<Method>().unwrap_or_default(), header_map(&headers));
        let endpoint = Endpoint::of(&method, path, &headers, Recognition::ByPath);
        let mut model = None;
        if let Some(prompt) = endpoint.zip(body).and_then(|(endpoint, body)| endpoint.read(body)) {
            let credential = Account::credential_in(&headers);
            model = Some(gate.get().models()?.call(&prompt, Account::new(authority, credential)));
        }
        let (is_get, is_made) = (method == Method::GET, method == Method::HEAD);
        Ok(Self { gate, model, meter: None, is_get, signal: None, is_made, pace: Pace::default() })
    }

    fn join<'py>(&self, py: Python<'py>, options: &Options) -> PyResult<Joined<'py>> {
        let request = match &self.model {
            Some(model) => model.request(),
            None => self.gate.get().handle()?.request(),
        };
        Joined::ask(py, request, options)
    }

    /// Learns from the answer's head, and pauses if it says to. `start` is that of a 429's body.
    fn read_head(
        &mut self,
        py: Python<'_>,
        permit: &Permit,
        status: u16,
        headers: Headers,
        start: &[u8],
    ) -> PyResult<()> {
        let status =
            StatusCode::from_u16(status).map_err(|it| PyValueError::new_err(it.to_string()))?;
        let mut head = Response::new(());
        (*head.status_mut(), *head.headers_mut()) = (status, header_map(&headers));
        Pauses::new().inspect_read(&mut head, start);
        let signal = *self.signal.insert(signal_of_head(&head));
        self.is_made |= head.headers().contains_key(header::CONTENT_LENGTH)
            || !status.is_success()
            || status == StatusCode::NO_CONTENT;
        self.meter = self.model.as_ref().map(ModelCall::meter);
        let learn = |permit: &tidegate::Permit| {
            let Some(meter) = &mut self.meter else { return Pause::apply(&mut head, permit) };
            if let Some(pause) = head.extensions().get::<Pause>() {
                meter.pause_model(permit, pause.length());
            }
            let was_refused =
                status == StatusCode::TOO_MANY_REQUESTS && signal == Signal::Overloaded;
            meter.read_head(permit, status, head.headers(), was_refused);
        };
        delivering(py, || permit.inspect(learn)).map(drop)
    }

    fn read_body(&mut self, bytes: &[u8]) {
        self.pace.tick();
        self.is_made |= bytes
            .trim_ascii_end()
            .strip_suffix(LAST_EVENT)
            .is_some_and(|before| before.trim_ascii_end().ends_with(b"data:"));
        self.meter.iter_mut().for_each(|meter| meter.read_body(bytes));
    }

    /// The body has been read to its end.
    fn finish(&mut self, py: Python<'_>, permit: &Permit) -> PyResult<()> {
        self.report(py, permit, self.signal.unwrap_or(Signal::Failed))
    }

    /// No connection could be made.
    fn unreachable(&mut self, py: Python<'_>, permit: &Permit) -> PyResult<()> {
        self.report(py, permit, Signal::Unreachable)
    }

    /// The connection broke, or the request could not be sent.
    fn fail(&mut self, py: Python<'_>, permit: &Permit) -> PyResult<Option<f64>> {
        let age = permit.inspect(tidegate::Permit::age).unwrap_or_default();
        if self.signal.is_none() && StillRunning::if_lost_after(age).is_some() {
            return self.leave(py, permit);
        }
        self.report(py, permit, Signal::Failed).map(|()| None)
    }

    /// The client has stopped listening. If this gives seconds, the server will have stopped by
    /// then, and the permit is the caller's to release.
    fn leave(&mut self, py: Python<'_>, permit: &Permit) -> PyResult<Option<f64>> {
        if self.is_made && self.signal.is_some() {
            return self.finish(py, permit).map(|()| None);
        }
        let goes_on = permit.inspect(|permit| {
            permit.note_abandoned();
            permit.on_abandon() != Abandon::Cancel
        });
        let linger = match self.is_get && self.pace.silence().is_some() {
            true => Some(self.pace.idle_linger()),
            false => self.pace.is_steady().then(|| self.pace.linger()),
        };
        if let (Some(linger), Some(true)) = (linger, goes_on) {
            permit.inspect(tidegate::Permit::note_running);
            return Ok(Some(linger.as_secs_f64()));
        }
        permit.end_with(py, |permit, _| permit.hold_unseen()).map(|()| None)
    }
}

impl HttpCall {
    fn report(&mut self, py: Python<'_>, permit: &Permit, signal: Signal) -> PyResult<()> {
        permit.end_with(py, |mut permit, _| {
            if let Some(meter) = &mut self.meter {
                meter.settle(&mut permit, signal == Signal::Success);
            }
            permit.report(signal);
        })
    }
}
