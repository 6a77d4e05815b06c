<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <id>{{ portal }}/feed#{{ key }}</id>
  <title>Your feed from {{ library }}</title>
  <updated>{{ now }}</updated>
  <author><name>{{ library }}</name></author>
  <link rel="self" href="{{ url }}"/>
  <link href="{{ portal }}/feed"/>
  {% for pick in picks %}
  <entry>
    <id>{{ portal }}/papers/{{ pick.work }}</id>
    <title>{{ pick.record.title or pick.record.id }}</title>
    <updated>{{ (pick.record.published ~ "-01-01")[:10] ~ "T00:00:00Z" if pick.record.published else now }}</updated>
    {% for author in pick.record.authors[:20] if author.name %}
    <author><name>{{ author.name }}</name></author>
    {% endfor %}
    <link href="{{ pick.url or portal ~ '/feed' }}"/>
    <summary>{{ pick.reason }} {{ pick.record.abstract }}</summary>
  </entry>
  {% endfor %}
</feed>
