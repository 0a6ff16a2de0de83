package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

var errTruncatedExport = errors.New("export is truncated: it has no end record")

// parseExport converts the export of one channel to a Response, with the newest message first as in a page.
func parseExport(body []byte) (Response, error) {
	response, recordCount := Response{ExportedReactors: map[ID][]string{}}, 0
	for text := range bytes.Lines(body) {
		var line struct {
			Type string
			Message
			Member
			MessageID ID       `json:"message_id,string"`
			UserIDs   []string `json:"user_ids"`
			Records   int
		}
		if err := json.Unmarshal(text, &line); err != nil {
			return Response{}, err
		}
		switch line.Type {
		case "export":
			continue
		case "channel":
			response.Metadata = line.Metadata
		case "message":
			response.Messages = append(response.Messages, line.Message)
		case "reactions":
			response.ExportedReactors[line.MessageID] = append(response.ExportedReactors[line.MessageID], line.UserIDs...)
		case "member":
			response.Members = append(response.Members, line.Member)
		case "end":
			if line.Records != recordCount {
				return Response{}, fmt.Errorf("export has %d records, but its end record counts %d", recordCount, line.Records)
			}
			slices.Reverse(response.Messages)
			return response, nil
		}
		recordCount++
	}
	return Response{}, errTruncatedExport
}
