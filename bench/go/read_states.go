package main

import (
	"container/list"
	"encoding/json"
	"errors"
	"net/http"
	"runtime"
	"strconv"
	"sync"
)

type membership struct{ user, channel uint64 }

type readState struct {
	membership
	lastReadID uint64
}

// lruCache is the conventional Go LRU: a map into a linked list, whose pointers the garbage collector must all trace.
type lruCache struct {
	lock     sync.Mutex
	capacity int
	index    map[membership]*list.Element
	recency  list.List
}

// newFullCache returns a cache with a read state for every user in every channel, after a garbage collection.
func newFullCache(userCount, channelCount uint64) *lruCache {
	capacity := int(userCount * channelCount)
	c := &lruCache{capacity: capacity, index: make(map[membership]*list.Element, capacity)}
	for user := range userCount {
		for channel := range channelCount {
			c.ack(membership{user, channel}, 0)
		}
	}
	runtime.GC()
	return c
}

func (c *lruCache) ack(key membership, id uint64) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if element, found := c.index[key]; found {
		state := element.Value.(*readState)
		state.lastReadID = max(state.lastReadID, id)
		c.recency.MoveToFront(element)
		return
	}
	if len(c.index) == c.capacity {
		delete(c.index, c.recency.Remove(c.recency.Back()).(*readState).membership)
	}
	c.index[key] = c.recency.PushFront(&readState{key, id})
}

func (c *lruCache) serveAck(w http.ResponseWriter, r *http.Request) {
	var body struct {
		MessageID uint64 `json:"message_id,string"`
	}
	user, userErr := strconv.ParseUint(r.PathValue("user"), 10, 64)
	channel, channelErr := strconv.ParseUint(r.PathValue("channel"), 10, 64)
	if err := errors.Join(userErr, channelErr, json.NewDecoder(r.Body).Decode(&body)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	c.ack(membership{user, channel}, body.MessageID)
	w.WriteHeader(http.StatusNoContent)
}
