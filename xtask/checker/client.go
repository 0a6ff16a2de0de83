package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// Longer than the server's timeout, and shorter than the longest pause, so that a resumed node sees abandoned
	// requests.
	requestTimeout = 4 * time.Second
	retryDelay     = 250 * time.Millisecond
	// If a retried call does not complete within this timeout, the cluster has failed to recover.
	recoveryTimeout = 2 * time.Minute
)

// recorder sends each call to a random node and appends it to the history.
type recorder struct {
	nodes []string
	http  http.Client
	epoch time.Time

	mutex   sync.Mutex
	history []*Call
}

// newRecorder returns a recorder that appends to `history`, with timestamps after its last call.
func newRecorder(nodes []string, history []*Call) *recorder {
	var lastEndedAt time.Duration
	for _, call := range history {
		lastEndedAt = max(lastEndedAt, call.EndedAt)
	}
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: 100}}
	return &recorder{nodes: nodes, http: client, epoch: time.Now().Add(-lastEndedAt), history: history}
}

// callOnce makes one attempt, and records the call.
func (r *recorder) callOnce(call Call) *Call {
	call.StartedAt = time.Since(r.epoch)
	r.attemptCall(&call)
	return r.appendCall(&call)
}

// callWithRetry retries `call` until it completes. The call must be idempotent: a read, or a send with a nonce.
func (r *recorder) callWithRetry(call Call) (*Call, error) {
	call.StartedAt = time.Since(r.epoch)
	for r.attemptCall(&call); call.Outcome != Completed; r.attemptCall(&call) {
		if call.EndedAt-call.StartedAt > recoveryTimeout {
			call.Outcome = InDoubt
			return nil, fmt.Errorf("no response within %v to %v", recoveryTimeout, r.appendCall(&call))
		}
		time.Sleep(retryDelay)
	}
	return r.appendCall(&call), nil
}

func (r *recorder) appendCall(call *Call) *Call {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.history = append(r.history, call)
	return call
}

func (r *recorder) chooseNode() string { return r.nodes[rand.IntN(len(r.nodes))] }

func (r *recorder) attemptCall(call *Call) {
	call.Node, call.Status, call.Problem = r.chooseNode(), 0, ""
	status, body, err := r.sendRequest(call)
	call.EndedAt = time.Since(r.epoch)
	if err != nil {
		call.Outcome, call.Problem = InDoubt, err.Error()
		if opError, ok := errors.AsType[*net.OpError](err); ok && opError.Op == "dial" {
			call.Outcome = Rejected
		}
		return
	}
	call.Outcome, call.Status = Completed, status
	switch {
	case status >= 400:
		var problem struct{ Code, Detail string }
		err = json.Unmarshal(body, &problem)
		call.Problem = problem.Code + ": " + problem.Detail
		if problem.Code == "overloaded" {
			call.Outcome = Rejected
		} else if status == http.StatusServiceUnavailable {
			call.Outcome = InDoubt
		}
	case call.Kind == Send || call.Kind == Get || call.Kind == Edit:
		call.Messages = make([]Message, 1)
		err = json.Unmarshal(body, &call.Messages[0])
	case call.Kind == Export:
		if call.Response, err = parseExport(body); errors.Is(err, errTruncatedExport) {
			call.Outcome, call.Problem, err = InDoubt, err.Error(), nil
		}
	case call.Kind == GetErasure:
		var job struct{ Status string }
		err = json.Unmarshal(body, &job)
		call.IsDone = job.Status == "done"
	case call.Kind.isRead() || call.Kind == Import || call.Kind == UpdateChannel:
		err = json.Unmarshal(body, &call.Response)
	}
	if err != nil {
		// Status 0 is in no entry of allowedStatuses, so the check fails.
		call.Status, call.Problem = 0, fmt.Sprintf("cannot decode response with status %d (%v): %q", status, err, body)
	}
}

func (r *recorder) sendRequest(call *Call) (status int, body []byte, err error) {
	method, path, lines := call.buildRequest()
	var requestBody bytes.Buffer
	for _, line := range lines {
		if err := json.NewEncoder(&requestBody).Encode(line); err != nil {
			return 0, nil, err
		}
	}
	request, err := http.NewRequest(method, call.Node+"/v1"+path, &requestBody)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := r.http.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}
