package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// event is one line of output.
type event struct {
	Event       string `json:"event"`
	Object      string `json:"object,omitempty"`
	Status      int    `json:"status,omitempty"`
	ContentType string `json:"contentType,omitempty"`
	Message     string `json:"message,omitempty"`
}

// emit prints the event in one write, so that lines from different goroutines do not mix.
func emit(e event) {
	line, err := json.Marshal(e)
	if err != nil {
		panic(err)
	}
	fmt.Println(string(line))
}

// readReporter reports each list and watch that the informer makes, which client-go itself does not expose.
type readReporter struct{ next http.RoundTripper }

func reportReads(next http.RoundTripper) http.RoundTripper { return readReporter{next} }

// RoundTrip implements http.RoundTripper.
func (r readReporter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err != nil || request.Method != http.MethodGet || !strings.HasSuffix(request.URL.Path, "/configmaps") {
		return response, err
	}
	read := event{Event: "list", Status: response.StatusCode, ContentType: response.Header.Get("Content-Type")}
	switch query := request.URL.Query(); {
	case query.Has("continue"):
		read.Event = "page"
	case query.Get("sendInitialEvents") == "true":
		read.Event = "streaming-list"
	case query.Get("watch") == "true":
		read.Event = "watch"
	}
	emit(read)
	return response, nil
}
