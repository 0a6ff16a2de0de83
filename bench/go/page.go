package main

import (
	"encoding/json"
	"net/http"
	"os"
	"strconv"
	"sync"
)

// Ids and times stay strings, so that a request formats nothing.
type message struct {
	ID        string `json:"id"`
	ChannelID string `json:"channel_id"`
	AuthorID  string `json:"author_id"`
	Content   string `json:"content"`
	CreatedAt string `json:"created_at"`
}

type page struct {
	Messages []message `json:"messages"`
	HasOlder bool      `json:"has_older"`
	HasNewer bool      `json:"has_newer"`
}

// hotPage is one page, guarded by the lock that a send would acquire.
type hotPage struct {
	lock    sync.RWMutex
	page    page
	encoded []byte
}

func readPage(file string) (*hotPage, error) {
	encoded, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	hot := &hotPage{encoded: encoded}
	return hot, json.Unmarshal(encoded, &hot.page)
}

func (h *hotPage) serveMarshalled(w http.ResponseWriter, _ *http.Request) {
	h.lock.RLock()
	body, err := json.Marshal(&h.page)
	h.lock.RUnlock()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	writeJSON(w, body)
}

func (h *hotPage) serveEncoded(w http.ResponseWriter, _ *http.Request) {
	h.lock.RLock()
	body := h.encoded
	h.lock.RUnlock()
	writeJSON(w, body)
}

// writeJSON sets Content-Length, without which a body of this size would use chunked encoding.
func writeJSON(w http.ResponseWriter, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body)
}
